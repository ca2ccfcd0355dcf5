// What every shader starts with. Its own `Parameters` begin with `workgroups` and `two`.

@group(0) @binding(0) var<uniform> p: Parameters;
@group(0) @binding(1) var<storage, read_write> finished: atomic<u32>;

// Workgroups are laid out in rows, since an axis is limited. Those from `p.workgroups` on are padding.
@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(num_workgroups) grid: vec3<u32>,
    @builtin(local_invocation_index) thread: u32,
) {
    let group = id.y * grid.x + id.x;
    if group >= p.workgroups {
        return;
    }
    work(group, thread);

    // Once a driver has cut an invocation's loops short, it cuts this one short too. No thread of a
    // workgroup turns more often than the first.
    var turns = 0u;
    loop {
        turns++;
        if turns >= p.two {
            break;
        }
    }
    if thread == 0u && turns == 2u {
        atomicAdd(&finished, 1u);
    }
}

