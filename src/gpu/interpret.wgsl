// For a program too long to unroll. All threads read the same instruction, so none diverges.

@group(0) @binding(6) var<storage, read> constants: array<real>;
@group(0) @binding(7) var<storage, read> code: array<Instruction>;
@group(0) @binding(8) var<storage, read_write> rows: array<real>;

struct Instruction {
    kind: u32,
    words: array<u32, 5>,
}

fn operand(word: u32) -> real {
    if word >= CONSTANT {
        return constants[word - CONSTANT];
    }
    return rows[at(word)];
}

fn execute() {
    for (var next = p.first; next < p.end; next++) {
        interpret(code[next]);
    }
}

