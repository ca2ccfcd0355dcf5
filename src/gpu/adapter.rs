//! Finds the adapters, and keeps the best one open, with its compiled shaders.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use pollster::block_on;
use wgpu::{DeviceType, ErrorFilter, Features};

use super::Adapter;
use crate::device::Device;
use crate::error::{Error, Result};

/// Compiled shaders that are kept. A search over shapes could otherwise hoard them without end.
const MAX_KERNELS: usize = 128;

/// Download buffers that are kept, since pinning host memory is slow. A call has two in use at a time.
const MAX_SPARES: usize = 3;

/// How much one piece of work may take.
#[derive(Clone, Copy, Debug)]
pub(super) struct Budget {
    /// Bytes in a buffer, unless a single lane needs more. Smaller pieces overlap sooner, but cost more calls.
    pub bytes: usize,
    /// Multiply-adds in a submission: about 100 ms on the slowest adapters of its kind, far from a watchdog's 2 s.
    pub cost: usize,
    /// Fewer lanes than this take as long as this many.
    pub width: usize,
    /// Turns of all the loops in an invocation. Mesa's lavapipe silently ends them at 65,535.
    pub turns: usize,
}

pub(super) struct Gpu {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    pub limits: wgpu::Limits,
    pub budget: Budget,
    pub about: Adapter,
    lost: Arc<OnceLock<String>>,
    /// By their source, which depends on a model's shape and not on its weights.
    kernels: Mutex<HashMap<String, wgpu::ComputePipeline>>,
    /// From the smallest up.
    spares: Mutex<Vec<wgpu::Buffer>>,
}

pub(super) fn failure(reason: impl std::fmt::Display) -> Error {
    Error::Device(format!("the GPU failed: {reason}; try again, or use device=\"cpu\""))
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// wgpu panics on some driver faults.
fn caught<T>(job: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(job)).unwrap_or_else(|panic| {
        Err(failure(panic.downcast_ref::<String>().map_or("its driver gave up", String::as_str)))
    })
}

/// A forked child has the driver's locks but not its threads, so this comes before any lock is taken.
fn check_process() -> Result<()> {
    static OWNER: AtomicU32 = AtomicU32::new(0);
    match OWNER.compare_exchange(0, std::process::id(), Relaxed, Relaxed) {
        Err(owner) if owner != std::process::id() => Err(Error::Device(
            "the GPU was used before this process was forked, and does not survive a fork; start processes by \"spawn\", or use device=\"cpu\"".into(),
        )),
        _ => Ok(()),
    }
}

fn describe(adapter: &wgpu::Adapter) -> Adapter {
    let info = adapter.get_info();
    Adapter {
        name: info.name,
        backend: info.backend.to_string(),
        float64: adapter.features().contains(Features::SHADER_F64),
        software: info.device_type == DeviceType::Cpu,
    }
}

/// Lower is better. Software comes last even if it alone has `f64`: it would be a silent move to the CPU.
pub(super) fn rank(adapter: &Adapter, kind: DeviceType) -> impl Ord + use<> {
    (adapter.software, !adapter.float64, kind != DeviceType::DiscreteGpu)
}

/// The adapters, best first.
pub(super) fn find() -> Result<&'static [wgpu::Adapter]> {
    static FOUND: OnceLock<Vec<wgpu::Adapter>> = OnceLock::new();
    check_process()?;
    let search = || {
        let backends = wgpu::Instance::enabled_backend_features();
        if backends.is_empty() {
            return Vec::new();
        }
        let flags = wgpu::InstanceFlags::empty();
        let settings = wgpu::InstanceDescriptor { flags, ..wgpu::InstanceDescriptor::new_without_display_handle() };
        let mut found = block_on(wgpu::Instance::new(settings).enumerate_adapters(backends));
        found.sort_by_key(|adapter| rank(&describe(adapter), adapter.get_info().device_type));
        found
    };
    caught(|| Ok(&FOUND.get_or_init(search)[..]))
}

pub(super) fn adapters() -> Result<Vec<Adapter>> {
    Ok(find()?.iter().map(describe).collect())
}

/// The best adapter, opened on first use and again after it was lost.
pub(super) fn open(device: Device) -> Result<Arc<Gpu>> {
    static OPEN: Mutex<Option<Arc<Gpu>>> = Mutex::new(None);
    #[cfg(test)]
    if let Some(gpu) = super::tests::STAND_IN.with_borrow(Clone::clone) {
        return gpu.serving(device);
    }
    let adapter = find()?.first().ok_or_else(|| {
        Error::Device(format!(
            "device=\"{device}\" found no GPU adapter; install the GPU's Vulkan driver, or use device=\"cpu\""
        ))
    })?;
    let mut open = locked(&OPEN);
    let gpu = match open.take().filter(|gpu| gpu.check().is_ok()) {
        Some(gpu) => gpu,
        None => Arc::new(caught(|| Gpu::new(adapter, adapter.limits()))?),
    };
    open.insert(gpu).clone().serving(device)
}

impl Gpu {
    pub fn new(adapter: &wgpu::Adapter, limits: wgpu::Limits) -> Result<Self> {
        let settings = wgpu::DeviceDescriptor {
            required_features: adapter.features() & Features::SHADER_F64,
            required_limits: limits.clone(),
            ..Default::default()
        };
        let (device, queue) = block_on(adapter.request_device(&settings)).map_err(failure)?;
        let lost = Arc::new(OnceLock::new());
        let (on_loss, on_error) = (lost.clone(), lost.clone());
        device.set_device_lost_callback(move |reason, text| drop(on_loss.set(format!("{reason:?} {text}"))));
        device.on_uncaptured_error(Arc::new(move |error: wgpu::Error| drop(on_error.set(error.to_string()))));
        let (cost, width) = match adapter.get_info().device_type {
            DeviceType::DiscreteGpu => (8e9, 8192),
            DeviceType::Cpu => (1e8, 64),
            _ => (1e9, 1024),
        };
        let bytes = largest_buffer(&limits).min(64 << 20);
        let budget = Budget { bytes, cost: cost as usize, width, turns: 30_000 };
        Ok(Self {
            device,
            queue,
            limits,
            budget,
            about: describe(adapter),
            lost,
            kernels: Mutex::default(),
            spares: Mutex::default(),
        })
    }

    fn serving(self: Arc<Self>, device: Device) -> Result<Arc<Self>> {
        if device == Device::Gpu && !self.about.float64 {
            return Err(Error::Device(format!(
                "device=\"gpu\" needs float64 shaders, which {} lacks on {}; use device=\"gpu-f32\" or \"cpu\"",
                self.about.name, self.about.backend
            )));
        }
        Ok(self)
    }

    /// Fails once the device is lost.
    pub fn check(&self) -> Result<()> {
        self.lost.get().map_or(Ok(()), |reason| Err(failure(format!("the device was lost ({})", reason.trim()))))
    }

    /// Runs `job`, and turns whatever wgpu reports meanwhile into an error.
    pub fn guard<T>(&self, job: impl FnOnce() -> Result<T>) -> Result<T> {
        let filters = [ErrorFilter::Validation, ErrorFilter::Internal, ErrorFilter::OutOfMemory];
        let scopes = filters.map(|filter| self.device.push_error_scope(filter));
        let result = caught(job);
        let errors: Vec<wgpu::Error> = scopes.into_iter().rev().filter_map(|scope| block_on(scope.pop())).collect();
        if result.is_err() || !errors.is_empty() {
            // A loss is announced only in a poll.
            drop(caught(|| self.device.poll(wgpu::PollType::Poll).map_err(failure)));
        }
        self.check()?;
        match errors.first() {
            Some(wgpu::Error::OutOfMemory { .. }) => Err(failure("it has too little free memory")),
            Some(error) => Err(failure(error)),
            None => result,
        }
    }

    pub fn take_spare(&self, bytes: u64) -> Option<wgpu::Buffer> {
        let mut spares = locked(&self.spares);
        spares.iter().position(|spare| spare.size() >= bytes).map(|at| spares.remove(at))
    }

    pub fn keep_spare(&self, buffer: wgpu::Buffer) {
        let mut spares = locked(&self.spares);
        spares.push(buffer);
        spares.sort_by_key(wgpu::Buffer::size);
        if spares.len() > MAX_SPARES {
            spares.remove(0);
        }
    }

    pub fn kernel(&self, source: String) -> Result<wgpu::ComputePipeline> {
        if let Some(kernel) = locked(&self.kernels).get(&source) {
            return Ok(kernel.clone());
        }
        let kernel = self.guard(|| {
            let source = wgpu::ShaderSource::Wgsl(source.as_str().into());
            Ok(self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label: None,
                layout: None,
                module: &self.device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source }),
                entry_point: None,
                compilation_options: wgpu::PipelineCompilationOptions {
                    constants: &[],
                    zero_initialize_workgroup_memory: false,
                },
                cache: None,
            }))
        })?;
        let mut kernels = locked(&self.kernels);
        if kernels.len() >= MAX_KERNELS {
            kernels.clear();
        }
        kernels.insert(source, kernel.clone());
        Ok(kernel)
    }
}

/// The most bytes that a shader can be given in one buffer. Its indices are 32 bits wide.
pub(super) fn largest_buffer(limits: &wgpu::Limits) -> usize {
    limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min(i32::MAX as u64) as usize / 32 * 32
}
