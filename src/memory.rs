//! Refuses a job that cannot fit, since a failed allocation aborts and an overcommitted one is killed.

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate};

use crate::error::{Error, Result};

/// Asking the system costs hundreds of microseconds, so smaller requests are taken on trust.
const TRUSTED_BYTES: f64 = 32e6;

/// Checks that `values` more `f64`s can be held. The count is a float so that it cannot overflow.
pub(crate) fn afford(values: f64, job: impl FnOnce() -> String) -> Result<()> {
    let bytes = 8.0 * values;
    // The trial reservation touches no page, and is what an address-space limit refuses.
    let reservable = || std::hint::black_box(Vec::<u8>::new()).try_reserve_exact(bytes as usize);
    if bytes < TRUSTED_BYTES || (bytes < available() && reservable().is_ok()) {
        Ok(())
    } else {
        Err(Error::Memory { job: job(), bytes })
    }
}

fn available() -> f64 {
    let Ok(mut system) = sysinfo::System::new() else { return f64::INFINITY };
    system.refresh_memory();
    if system.total_memory() == 0 {
        return f64::INFINITY;
    }
    let machine = system.available_memory() + system.free_swap();
    // A batch job's or a service's limit is on its own group, and a container's may be seen only at the root.
    let own = sysinfo::Pid::from_u32(std::process::id());
    let (only_own, nothing) = (ProcessesToUpdate::Some(&[own]), ProcessRefreshKind::nothing().without_tasks());
    system.refresh_processes_specifics(only_own, false, nothing);
    let groups = [system.cgroup_limits(), system.process(own).and_then(sysinfo::Process::cgroup_limits)];
    // A group's file cache can be reclaimed, so only its resident memory is taken.
    let limited = groups.into_iter().flatten().filter(|limits| limits.total_memory < system.total_memory());
    limited.map(|limits| limits.total_memory.saturating_sub(limits.rss)).fold(machine, u64::min) as f64
}
