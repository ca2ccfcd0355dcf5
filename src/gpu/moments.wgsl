// Sums one group of the staircase's tiles over one slice of the samples.
//
// The workgroup multiplies out the heads and tails that its tiles need, for a block of samples, into
// workgroup memory. Each thread then adds to its own 4 x 4 tile of sums, which stays in registers.

struct Parameters {
    workgroups: u32,
    two: u32,
    groups: u32,
    samples: u32,
    // Samples in a slice.
    span: u32,
}

// The variables, the dense values and the weight, shaped (row, sample).
@group(0) @binding(2) var<storage, read> values: array<real>;
@group(0) @binding(3) var<storage, read> plans: array<Plan>;
// Shaped (slice, group, head in the tile, thread), with a tile's four tails in each vector.
@group(0) @binding(4) var<storage, read_write> sums: array<vec4<real>>;

struct Plan {
    quads: u32,
    tiles: u32,
    // Each thread's quad of heads in the low half, and of tails in the high.
    pairs: array<u32, THREADS>,
    // The rows of `values` whose product is each member of each quad, padded with NONE.
    factors: array<array<u32, FACTORS>, 4u * QUADS>,
}

// Shaped (sample, member, quad). The odd stride spreads the writes over the memory banks.
const STRIDE = 4u * QUADS + 1u;
var<workgroup> block: array<real, BLOCK * STRIDE>;

fn quad(at: u32) -> vec4<real> {
    return vec4(block[at], block[at + QUADS], block[at + 2u * QUADS], block[at + 3u * QUADS]);
}

fn work(group: u32, thread: u32) {
    // Workgroups that run together share a slice, which then stays in the cache.
    let plan = group % p.groups;
    let first = group / p.groups * p.span;
    let end = min(first + p.span, p.samples);
    let members = 4u * plans[plan].quads;
    let busy = thread < plans[plan].tiles;
    let pair = plans[plan].pairs[thread];
    var a = vec4<real>();
    var b = vec4<real>();
    var c = vec4<real>();
    var d = vec4<real>();
    for (var start = first; start < end; start += BLOCK) {
        let ours = start + thread % BLOCK;
        for (var member = thread / BLOCK; member < members; member += THREADS / BLOCK) {
            var product = real(0);
            if ours < end {
                product = real(1);
                for (var i = 0u; i < FACTORS; i++) {
                    let row = plans[plan].factors[member][i];
                    if row != NONE {
                        product *= values[row * p.samples + ours];
                    }
                }
            }
            block[thread % BLOCK * STRIDE + member % 4u * QUADS + member / 4u] = product;
        }
        workgroupBarrier();
        if busy {
            for (var at = 0u; at < BLOCK * STRIDE; at += STRIDE) {
                let heads = quad(at + (pair & 0xffffu));
                let tails = quad(at + (pair >> 16u));
                a = fma(heads.xxxx, tails, a);
                b = fma(heads.yyyy, tails, b);
                c = fma(heads.zzzz, tails, c);
                d = fma(heads.wwww, tails, d);
            }
        }
        workgroupBarrier();
    }
    if busy {
        let at = 4u * group * THREADS + thread;
        sums[at] += a;
        sums[at + THREADS] += b;
        sums[at + 2u * THREADS] += c;
        sums[at + 3u * THREADS] += d;
    }
}
