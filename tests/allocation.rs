//! Stepping a stream allocates nothing. This test has a binary of its own, for its allocator.

// An allocator cannot be written without it.
#![allow(unsafe_code)]

mod estimators;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::hint::black_box;

use ndarray::Array2;
use ngrc::{Batch, Model};

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: each call goes to the system's allocator unchanged. The provided methods call `alloc`.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn allocations(job: impl FnOnce()) -> usize {
    let before = ALLOCATIONS.get();
    job();
    ALLOCATIONS.get() - before
}

#[test]
fn a_stream_steps_through_every_kind_of_layer_with_no_allocation() -> ngrc::Result<()> {
    assert_eq!(allocations(|| drop(black_box(vec![0u8; 1]))), 1);
    for file in [&include_bytes!("fixtures/lorenz-v1.ngrc")[..], include_bytes!("fixtures/every-layer-v1.ngrc")] {
        let model = Model::from_bytes(file)?;
        let history: Vec<Array2<f64>> = model.input_widths().iter().map(|&width| Array2::ones((20, width))).collect();
        let mut stream = model.stream(&history.iter().map(Batch::from).collect::<Vec<_>>())?;
        let mut row = vec![0.0; model.input_widths().iter().sum()];
        let steps = || {
            for time in 0..1000 {
                row.fill(f64::from(time).sin());
                black_box(stream.step(&row).unwrap());
            }
        };
        assert_eq!(allocations(steps), 0);
    }
    Ok(())
}

#[test]
fn every_kind_of_estimator_steps_with_no_allocation() -> ngrc::Result<()> {
    for (kind, model) in estimators::every_kind()? {
        let (mut live, rows) = (model.stream(kind.inputs(100))?, kind.steps(100..300));
        let steps = || {
            for [row, drivers, next] in &rows {
                black_box(live.step_driven(row, drivers, next).unwrap());
            }
        };
        assert_eq!(allocations(steps), 0, "{model}");
    }
    Ok(())
}
