// Steps a program, with a lane in each invocation. The host adds `constants` and `execute`.
// Lanes are the innermost axis of all that is written, so neighbouring threads touch neighbouring memory.

struct Parameters {
    workgroups: u32,
    two: u32,
    lanes: u32,
    steps: u32,
    // The steps before this dispatch.
    clock: u32,
    // The rows in each window of `given`.
    window: u32,
    // Whether the first input is the last step's first output.
    fed: u32,
    // The instructions to interpret.
    first: u32,
    end: u32,
}

// Raw rows of the inputs, window after window.
@group(0) @binding(2) var<storage, read> given: array<real>;
// Where lanes are times, each one's row in the windows.
@group(0) @binding(3) var<storage, read> places: array<u32>;
@group(0) @binding(4) var<storage, read_write> rings: array<real>;
// Shaped (step, column, lane).
@group(0) @binding(5) var<storage, read_write> made: array<real>;

var<private> lane: u32;
var<private> tick: u32;
var<private> place: u32;

fn at(row: u32) -> u32 {
    return row * p.lanes + lane;
}

// The cell that is `back` values before the row that this step writes.
fn cell(start: u32, mask: u32, width: u32, back: u32) -> u32 {
    return at(start + (((p.clock + tick) * width - back) & mask));
}

// Unlike `clamp`, this lets NaN through.
fn fence(value: real, low: real, high: real) -> real {
    return select(select(value, low, value < low), high, value > high);
}

fn work(group: u32, thread: u32) {
    // A buffer that a program has no use for must be bound all the same.
    _ = given[0];
    _ = rings[0];
    _ = made[0];
    _ = constants[0];
    lane = group * THREADS + thread;
    if lane >= p.lanes {
        return;
    }
    for (tick = 0u; tick < p.steps; tick++) {
        place = at(tick);
        if TIMES {
            place = places[lane];
        }
        execute();
    }
}

