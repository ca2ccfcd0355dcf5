//! One call's traffic with the GPU: its buffers, uploads, dispatches and downloads.
//!
//! Each dispatch is a submission of its own, and the host runs a few ahead of the GPU. Every workgroup
//! counts itself as finished, and no download is believed unless the count is complete.

use std::collections::VecDeque;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use bytemuck::cast_slice;
use wgpu::{Buffer, BufferUsages as Usage, ComputePipeline, SubmissionIndex};

use super::adapter::{Budget, Gpu, failure, largest_buffer, open};
use crate::device::Device;
use crate::error::{Error, Result, require};
use crate::work;

/// Invocations in a workgroup, in every shader.
pub(super) const THREADS: usize = 256;

/// Submissions that may be waiting. More would only hold more uploads, and outlast an interrupt longer.
const AHEAD: usize = 6;

/// The longest wait between checks for an interrupt.
const NAP: Duration = Duration::from_millis(20);

/// Words in a shader's parameters, at most.
const PARAMETERS: usize = 12;

/// The start of a download holds the count of finished workgroups.
const HEADER: u64 = 32;

pub(super) struct Queue {
    pub gpu: Arc<Gpu>,
    pub budget: Budget,
    single: bool,
    parameters: Buffer,
    finished: Buffer,
    dispatched: u32,
    waiting: VecDeque<SubmissionIndex>,
}

/// Values on their way to the host.
pub(super) struct Download {
    buffer: Buffer,
    bytes: u64,
    submission: SubmissionIndex,
    mapped: mpsc::Receiver<Result<(), wgpu::BufferAsyncError>>,
    dispatched: u32,
}

/// Values that have come.
#[derive(Clone, Copy)]
pub(super) enum Values<'a> {
    F64(&'a [f64]),
    F32(&'a [f32]),
}

impl Values<'_> {
    /// Fills `to` with the values from `first` on.
    pub fn copy(self, first: usize, to: &mut [f64]) {
        match self {
            Self::F64(values) => to.copy_from_slice(&values[first..][..to.len()]),
            Self::F32(values) => to.iter_mut().zip(&values[first..]).for_each(|(to, &value)| *to = value.into()),
        }
    }
}

fn allocate(gpu: &Gpu, bytes: usize, usage: Usage) -> Result<Buffer> {
    let size = bytes.max(1).next_multiple_of(32) as u64;
    gpu.guard(|| {
        Ok(gpu.device.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false }))
    })
}

impl Queue {
    pub fn with<T>(device: Device, job: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let gpu = open(device)?;
        gpu.guard(|| {
            job(&mut Self {
                gpu: gpu.clone(),
                budget: gpu.budget,
                single: device == Device::GpuF32,
                parameters: allocate(&gpu, 4 * PARAMETERS, Usage::UNIFORM | Usage::COPY_DST)?,
                finished: allocate(&gpu, 4, Usage::STORAGE | Usage::COPY_SRC)?,
                dispatched: 0,
                waiting: VecDeque::new(),
            })
        })
    }

    /// Bytes in a value.
    pub fn size(&self) -> usize {
        if self.single { 4 } else { 8 }
    }

    /// The largest finite value.
    pub fn largest(&self) -> f64 {
        if self.single { f32::MAX.into() } else { f64::MAX }
    }

    /// How many times `values` fit in a piece. Once is always tried.
    pub fn room(&self, values: usize) -> usize {
        ((self.budget.bytes - HEADER as usize) / self.size() / values.max(1)).max(1)
    }

    /// A buffer of zeros.
    pub fn buffer(&self, values: usize) -> Result<Buffer> {
        let (bytes, largest) = (values.saturating_mul(self.size()), largest_buffer(&self.gpu.limits));
        if bytes > largest - HEADER as usize {
            return Err(Error::Device(format!(
                "the GPU has too little memory: this model needs a buffer of {bytes} bytes, and {} allows {largest}; lower k, s or p, or use device=\"cpu\"",
                self.gpu.about.name
            )));
        }
        allocate(&self.gpu, bytes, Usage::STORAGE | Usage::UNIFORM | Usage::COPY_SRC | Usage::COPY_DST)
    }

    pub fn table(&self, words: &[u32]) -> Result<Buffer> {
        let buffer = self.buffer((4 * words.len()).div_ceil(self.size()))?;
        self.write_words(&buffer, words);
        Ok(buffer)
    }

    /// Like every upload, this takes effect after the earlier dispatches and before the later ones.
    pub fn write_words(&self, buffer: &Buffer, words: &[u32]) {
        self.gpu.queue.write_buffer(buffer, 0, cast_slice(words));
    }

    /// Uploads `values` to `buffer`, from its value `first` on.
    pub fn write(&self, buffer: &Buffer, first: usize, values: &[f64]) -> Result<()> {
        let offset = (first * self.size()) as u64;
        if self.single {
            let huge = values.iter().find(|value| value.is_finite() && value.abs() > self.largest());
            require!(
                huge.is_none(),
                "device=\"gpu-f32\" cannot hold the value {:e}; rescale the data, or use another device",
                huge.unwrap_or(&0.0)
            );
            let narrow: Vec<f32> = values.iter().map(|&value| value as f32).collect();
            self.gpu.queue.write_buffer(buffer, offset, cast_slice(&narrow));
        } else {
            self.gpu.queue.write_buffer(buffer, offset, cast_slice(values));
        }
        Ok(())
    }

    pub fn clear(&self, buffer: &Buffer) -> Result<()> {
        let mut encoder = self.gpu.device.create_command_encoder(&Default::default());
        encoder.clear_buffer(buffer, 0, None);
        self.submit(encoder).map(drop)
    }

    /// Compiles `source` after what all shaders share, or finds it compiled.
    pub fn kernel(&self, source: &str) -> Result<ComputePipeline> {
        let real = if self.single { "alias real = f32;" } else { "enable wgpu_f64;\nalias real = f64;" };
        self.gpu.kernel(format!("{real}\nconst THREADS = {THREADS}u;\n{}{source}", include_str!("common.wgsl")))
    }

    /// Runs `workgroups` of a shader. `parameters` and `buffers` follow the two of each that all shaders have.
    pub fn dispatch(
        &mut self,
        kernel: &ComputePipeline,
        workgroups: usize,
        parameters: &[usize],
        buffers: &[&Buffer],
    ) -> Result<()> {
        let words: Vec<u32> = [workgroups, 2].iter().chain(parameters).map(|&word| word as u32).collect();
        self.write_words(&self.parameters, &words);
        let entries: Vec<_> = (0..)
            .zip([&self.parameters, &self.finished].iter().chain(buffers))
            .map(|(binding, buffer)| wgpu::BindGroupEntry { binding, resource: buffer.as_entire_binding() })
            .collect();
        let (device, layout) = (&self.gpu.device, &kernel.get_bind_group_layout(0));
        let bound = device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries: &entries });
        let across = words[0].min(self.gpu.limits.max_compute_workgroups_per_dimension);
        let mut encoder = device.create_command_encoder(&Default::default());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(kernel);
        pass.set_bind_group(0, &bound, &[]);
        pass.dispatch_workgroups(across, words[0].div_ceil(across), 1);
        drop(pass);
        self.dispatched = self.dispatched.wrapping_add(words[0]);
        self.waiting.push_back(self.submit(encoder)?);
        let oldest = if self.waiting.len() > AHEAD { self.waiting.pop_front() } else { None };
        oldest.map_or(Ok(()), |oldest| self.wait(&oldest))
    }

    fn submit(&self, encoder: wgpu::CommandEncoder) -> Result<SubmissionIndex> {
        self.gpu.queue.submit([encoder.finish()]).ok_or_else(|| failure("it refused the work"))
    }

    fn wait(&self, submission: &SubmissionIndex) -> Result<()> {
        loop {
            self.gpu.check()?;
            work::check()?;
            let wait = wgpu::PollType::Wait { submission_index: Some(submission.clone()), timeout: Some(NAP) };
            match self.gpu.device.poll(wait) {
                Err(wgpu::PollError::Timeout) => {}
                result => return result.map(drop).map_err(failure),
            }
        }
    }

    /// Starts to download the first `values` of `from`, as the dispatches so far will leave them.
    pub fn download(&self, from: &Buffer, values: usize) -> Result<Download> {
        let bytes = HEADER + (values * self.size()) as u64;
        let buffer = match self.gpu.take_spare(bytes) {
            Some(spare) => spare,
            None => allocate(&self.gpu, bytes as usize, Usage::MAP_READ | Usage::COPY_DST)?,
        };
        let mut encoder = self.gpu.device.create_command_encoder(&Default::default());
        encoder.copy_buffer_to_buffer(&self.finished, 0, &buffer, 0, HEADER);
        encoder.copy_buffer_to_buffer(from, 0, &buffer, HEADER, bytes - HEADER);
        let (submission, (sender, mapped)) = (self.submit(encoder)?, mpsc::channel());
        buffer.map_async(wgpu::MapMode::Read, ..bytes, move |result| drop(sender.send(result)));
        Ok(Download { buffer, bytes, submission, mapped, dispatched: self.dispatched })
    }

    /// Waits for a download, and shows it to `visit`.
    pub fn read<T>(&self, download: Download, visit: impl FnOnce(Values) -> Result<T>) -> Result<T> {
        loop {
            self.wait(&download.submission)?;
            // Another thread's poll may be the one that runs the callback.
            match download.mapped.recv_timeout(NAP) {
                Err(mpsc::RecvTimeoutError::Timeout) => {}
                result => break result.map_err(failure)?.map_err(failure)?,
            }
        }
        let view = download.buffer.get_mapped_range(..download.bytes).map_err(failure)?;
        let (header, values) = view.split_at(HEADER as usize);
        if header[..4] != download.dispatched.to_ne_bytes() {
            return Err(failure("its driver cut a shader short"));
        }
        let result = visit(if self.single { Values::F32(cast_slice(values)) } else { Values::F64(cast_slice(values)) });
        drop(view);
        download.buffer.unmap();
        self.gpu.keep_spare(download.buffer);
        result
    }

    /// Downloads the first `values` of `from`, and waits for them.
    pub fn fetch(&self, from: &Buffer, values: usize) -> Result<Vec<f64>> {
        let (download, mut fetched) = (self.download(from, values)?, vec![0.0; values]);
        self.read(download, |values| {
            values.copy(0, &mut fetched);
            Ok(fetched)
        })
    }
}
