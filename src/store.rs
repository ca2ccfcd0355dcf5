//! The model file: safetensors, with the structure as JSON metadata and a checksum over every byte.

use std::io::{Read, Write};
use std::path::Path;

use ndarray::{ArcArray, ArcArray2, IxDyn};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::estimator::Forecaster;
use crate::graph::{Layer, Model};
use crate::memory;
use crate::tensor::{Tensors, with_table};

const FORMAT_VERSION: u64 = 1;
const METADATA_KEY: &str = "ngrc";

/// How the checksum's key reads inside the header, where the metadata's JSON is itself a JSON string.
const CHECKSUM_KEY: &[u8] = br#"{\"checksum\":\""#;
const BLANK: &str = "00000000";

/// What a file can hold.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Contents {
    /// With the state of each node that has one.
    Graph {
        model: Model,
        states: Vec<Option<Buffer>>,
    },
    /// One layer alone, as Python pickles it.
    Layer {
        layer: Box<Layer>,
        state: Option<Buffer>,
    },
    Estimator(Forecaster),
}

/// A layer's state, with a row for each series.
#[derive(Serialize, Deserialize)]
pub(crate) struct Buffer(#[serde(with = "crate::tensor")] pub ArcArray2<f64>);

#[derive(Serialize, Deserialize)]
struct Document<T> {
    checksum: String,
    format_version: u64,
    contents: T,
}

fn damaged(reason: impl std::fmt::Display) -> Error {
    Error::File(format!("the model file is damaged: {reason}"))
}

/// Where the checksum stands, and what it should be: the CRC-32 of the file with it blanked.
fn checksum(bytes: &[u8]) -> Option<(std::ops::Range<usize>, String)> {
    let start = bytes.windows(CHECKSUM_KEY.len()).position(|window| window == CHECKSUM_KEY)? + CHECKSUM_KEY.len();
    let mut hasher = crc32fast::Hasher::new();
    [&bytes[..start], BLANK.as_bytes(), bytes.get(start + BLANK.len()..)?].iter().for_each(|part| hasher.update(part));
    Some((start..start + BLANK.len(), format!("{:08x}", hasher.finalize())))
}

impl Contents {
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let document = Document { checksum: BLANK.into(), format_version: FORMAT_VERSION, contents: self };
        let (json, tensors) = with_table(Tensors::new(), || serde_json::to_string(&document));
        let values: usize = tensors.values().map(|tensor| tensor.len()).sum();
        memory::afford(2.0 * values as f64, || "saving the model".into())?;
        let little_endian = |tensor: &ArcArray<f64, IxDyn>| {
            let tensor = tensor.as_standard_layout();
            tensor
                .as_slice()
                .unwrap_or_default()
                .iter()
                .map(|value| value.to_le_bytes())
                .collect::<Vec<_>>()
                .into_flattened()
        };
        let data: Vec<Vec<u8>> = tensors.values().map(little_endian).collect();
        let views = tensors
            .iter()
            .zip(&data)
            .map(|((name, tensor), data)| Ok((name, TensorView::new(Dtype::F64, tensor.shape().to_vec(), data)?)));
        let metadata = [(METADATA_KEY.to_string(), json.map_err(std::io::Error::from)?)].into();
        let bytes =
            views.collect::<Result<Vec<_>, _>>().and_then(|views| safetensors::serialize(views, Some(metadata)));
        let mut bytes = bytes.map_err(|error| Error::File(format!("the model cannot be saved: {error}")))?;
        if let Some((place, sum)) = checksum(&bytes) {
            bytes[place].copy_from_slice(sum.as_bytes());
        }
        Ok(bytes)
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let (sum, foreign) = (checksum(bytes), || {
            Error::File("this is not an ngrc model file: it is foreign, empty, or cut off in its first bytes".into())
        });
        let (header, metadata) = SafeTensors::read_metadata(bytes).map_err(|error| match sum {
            Some(_) if bytes.get(8) == Some(&b'{') => {
                damaged(format_args!("it is truncated, or its header is altered ({error})"))
            }
            _ => foreign(),
        })?;
        let json = metadata.metadata().as_ref().and_then(|entries| entries.get(METADATA_KEY)).ok_or_else(foreign)?;

        #[derive(Deserialize)]
        struct Version {
            format_version: u64,
        }
        let version = serde_json::from_str::<Version>(json).map_err(damaged)?.format_version;
        if version > FORMAT_VERSION {
            return Err(Error::File(format!(
                "the model file has format version {version}, newer than this ngrc's {FORMAT_VERSION}; upgrade ngrc"
            )));
        }
        if sum.is_none_or(|(place, sum)| bytes[place] != *sum.as_bytes()) {
            return Err(damaged("its checksum does not match"));
        }
        let mut tensors = Tensors::new();
        for (name, info) in metadata.tensors() {
            let data = &bytes[8 + header..][info.data_offsets.0..info.data_offsets.1];
            let values = data.as_chunks().0.iter().map(|&value| f64::from_le_bytes(value)).collect();
            let tensor = ArcArray::from_shape_vec(IxDyn(&info.shape), values).ok().filter(|_| info.dtype == Dtype::F64);
            let tensor = tensor.ok_or_else(|| damaged(format_args!("tensor {name:?} is not float64")))?;
            tensors.insert(name, tensor);
        }
        let contents =
            with_table(tensors, || serde_json::from_str::<Document<Self>>(json)).0.map_err(damaged)?.contents;
        contents.check().map_err(damaged)?;
        Ok(contents)
    }

    fn check(&self) -> Result<(), String> {
        let fits = |layer: &Layer, state: &Option<Buffer>| {
            let (rows, width) = layer.state_shape();
            state.as_ref().is_none_or(|state| state.0.ncols() == rows * width)
        };
        let sound = match self {
            Self::Graph { model, states } => {
                states.len() <= model.layers().count()
                    && model.layers().zip(states).all(|(layer, state)| fits(layer, state))
            }
            Self::Estimator(forecaster) => return forecaster.check().map_err(|error| error.to_string()),
            Self::Layer { layer, state } => {
                layer.check().map(|()| fits(layer, state)).map_err(|error| error.to_string())?
            }
        };
        if sound { Ok(()) } else { Err("a state does not match its layer".into()) }
    }

    /// Writes beside `path` and renames, so that a failure leaves any old file whole.
    pub fn save(&self, path: &Path) -> Result<()> {
        let (bytes, path) = (self.to_bytes()?, path.canonicalize().or_else(|_| std::path::absolute(path))?);
        let existing = std::fs::metadata(&path).ok();
        if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
            return Err(Error::Invalid(format!(
                "{} exists and is not a regular file; give a file's path",
                path.display()
            )));
        }
        // Opened by hand so that a new file gets the usual permissions, not a temporary file's.
        let create = |path: &Path| std::fs::File::create_new(path);
        let mut file = tempfile::Builder::new().prefix(".ngrc").make_in(path.parent().unwrap_or(&path), create)?;
        if let Some(existing) = existing {
            file.as_file().set_permissions(existing.permissions())?;
        }
        file.as_file_mut().write_all(&bytes)?;
        file.as_file().sync_all()?;
        file.persist(&path).map_err(|failure| failure.error)?;
        Ok(())
    }

    pub fn load(path: &Path) -> Result<Self> {
        let (file, mut bytes) = (std::fs::File::open(path)?, Vec::new());
        let length = file.metadata()?.len();
        memory::afford(length as f64 / 4.0, || format!("loading {}", path.display()))?;
        file.take(length).read_to_end(&mut bytes)?;
        Self::from_bytes(&bytes)
    }

    fn into_model(self) -> Result<Model> {
        match self {
            Self::Graph { model, .. } => Ok(model),
            _ => Err(Error::File("the file holds no graph; if NGRC saved it, open it as a Forecaster".into())),
        }
    }

    fn into_forecaster(self) -> Result<Forecaster> {
        match self {
            Self::Estimator(forecaster) => Ok(forecaster),
            _ => Err(Error::File("the file holds no estimator; if a graph saved it, open it as a Model".into())),
        }
    }
}

impl Model {
    fn contents(&self) -> Contents {
        Contents::Graph { model: self.clone(), states: Vec::new() }
    }

    /// Saves the model in the format that Python reads too. A failure leaves any old file whole.
    ///
    /// ```
    /// # let (model, history, folder) = (ngrc::doctest::fitted()?, ngrc::doctest::lorenz()?, tempfile::tempdir()?);
    /// let path = folder.path().join("lorenz.ngrc");
    /// model.save(&path)?;
    /// assert_eq!(ngrc::Model::load(&path)?.forecast(&history, 50)?, model.forecast(&history, 50)?);
    /// # Ok::<(), ngrc::Error>(())
    /// ```
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.contents().save(path.as_ref())
    }

    /// Opens a saved model. A damaged, foreign or newer file is an [`Error::File`] that says which.
    ///
    /// See [`save`](Self::save) for an example.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Contents::load(path.as_ref())?.into_model()
    }

    /// The bytes that [`save`](Self::save) writes.
    ///
    /// ```
    /// let mut bytes = ngrc::doctest::fitted()?.to_bytes()?;
    /// assert!(ngrc::Model::from_bytes(&bytes).is_ok());
    /// *bytes.last_mut().unwrap() ^= 1;
    /// assert!(matches!(ngrc::Model::from_bytes(&bytes), Err(ngrc::Error::File(_))));
    /// # Ok::<(), ngrc::Error>(())
    /// ```
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        self.contents().to_bytes()
    }

    /// Opens a model from the bytes of its file.
    ///
    /// See [`to_bytes`](Self::to_bytes) for an example.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Contents::from_bytes(bytes)?.into_model()
    }
}

impl Forecaster {
    /// Saves all that it needs to forecast and to go on learning, which includes its last training rows.
    ///
    /// ```
    /// # let (model, folder) = (ngrc::doctest::forecaster()?, tempfile::tempdir()?);
    /// let path = folder.path().join("lorenz.ngrc");
    /// model.save(&path)?;
    /// assert_eq!(ngrc::Forecaster::load(&path)?.forecast(50)?, model.forecast(50)?);
    /// assert_eq!(ngrc::Forecaster::from_bytes(&model.to_bytes()?)?.forecast(50)?, model.forecast(50)?);
    /// # Ok::<(), ngrc::Error>(())
    /// ```
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        Contents::Estimator(self.clone()).save(path.as_ref())
    }

    /// Opens what [`save`](Self::save), or Python's `NGRC.save`, wrote.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Contents::load(path.as_ref())?.into_forecaster()
    }

    /// The bytes that [`save`](Self::save) writes.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        Contents::Estimator(self.clone()).to_bytes()
    }

    /// Opens the bytes that [`save`](Self::save) writes.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Contents::from_bytes(bytes)?.into_forecaster()
    }
}
