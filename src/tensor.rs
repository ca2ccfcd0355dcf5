//! Lets serde describe a model as JSON while its arrays go, as they are, into the file's tensors.
//!
//! A field marked `#[serde(with = "crate::tensor")]` becomes `{"tensor": name}`. Serde has no
//! context argument, so the arrays travel through a thread-local table.

use std::cell::RefCell;
use std::collections::BTreeMap;

use ndarray::{ArcArray, Dimension, IxDyn};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

pub(crate) type Tensors = BTreeMap<String, ArcArray<f64, IxDyn>>;

thread_local! {
    static TABLE: RefCell<Tensors> = RefCell::default();
}

#[derive(Serialize, Deserialize)]
struct Reference {
    tensor: String,
}

/// Runs a serde call that adds to or takes from `tensors`.
pub(crate) fn with_table<T>(tensors: Tensors, job: impl FnOnce() -> T) -> (T, Tensors) {
    TABLE.set(tensors);
    (job(), TABLE.take())
}

pub(crate) fn serialize<D: Dimension, S: Serializer>(array: &ArcArray<f64, D>, to: S) -> Result<S::Ok, S::Error> {
    let tensor = TABLE.with_borrow(|table| table.len().to_string());
    TABLE.with_borrow_mut(|table| table.insert(tensor.clone(), array.clone().into_dyn()));
    Reference { tensor }.serialize(to)
}

pub(crate) fn deserialize<'de, D: Dimension, F: Deserializer<'de>>(from: F) -> Result<ArcArray<f64, D>, F::Error> {
    let name = Reference::deserialize(from)?.tensor;
    let array = TABLE.with_borrow_mut(|table| table.remove(&name));
    let array = array.ok_or_else(|| F::Error::custom(format!("tensor {name:?} is missing")))?;
    array.into_dimensionality().map_err(|_| F::Error::custom(format!("tensor {name:?} has the wrong number of axes")))
}

/// The same for a vector of floats, or of arrays of them.
pub(crate) mod flat {
    use bytemuck::Pod;
    use ndarray::ArcArray1;
    use serde::{Deserializer, Serializer, de::Error};

    pub fn serialize<T: Pod, S: Serializer>(values: &[T], to: S) -> Result<S::Ok, S::Error> {
        super::serialize(&ArcArray1::from(bytemuck::cast_slice::<T, f64>(values).to_vec()), to)
    }

    pub fn deserialize<'de, T: Pod, F: Deserializer<'de>>(from: F) -> Result<Vec<T>, F::Error> {
        let values: ArcArray1<f64> = super::deserialize(from)?;
        let values = bytemuck::try_cast_slice(values.as_slice().unwrap_or_default());
        values.map(<[T]>::to_vec).map_err(|_| F::Error::custom("a tensor has the wrong length"))
    }
}
