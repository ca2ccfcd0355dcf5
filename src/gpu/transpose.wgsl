// Transposes a matrix through workgroup memory, so that both its reads and its writes are coalesced.

struct Parameters {
    workgroups: u32,
    two: u32,
    rows: u32,
    columns: u32,
}

@group(0) @binding(2) var<storage, read> matrix: array<real>;
@group(0) @binding(3) var<storage, read_write> turned: array<real>;

// The spare column spreads a tile's column over the memory banks.
var<workgroup> tile: array<array<real, SIDE + 1u>, SIDE>;

fn work(group: u32, thread: u32) {
    let across = (p.columns + SIDE - 1u) / SIDE;
    let row = group / across * SIDE;
    let column = group % across * SIDE;
    let slow = thread / SIDE;
    let fast = thread % SIDE;
    if row + slow < p.rows && column + fast < p.columns {
        tile[slow][fast] = matrix[(row + slow) * p.columns + column + fast];
    }
    workgroupBarrier();
    if row + fast < p.rows && column + slow < p.columns {
        turned[(column + slow) * p.rows + row + fast] = tile[fast][slow];
    }
}
