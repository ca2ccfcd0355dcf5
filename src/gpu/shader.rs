//! Writes instructions as WGSL: unrolled, so that rows are registers, or as cases of an interpreter.

use super::code::{CONSTANT, Code, Kind};

/// What each kind of instruction does, in the order of [`Kind`]. Of its words, `@n` is a row to write,
/// `$n` an operand and `#n` a number.
const STATEMENTS: [&str; Kind::Emit as usize + 1] = [
    "@0 = $1;",
    "@0 = $1 + $2;",
    "@0 = $1 * $2;",
    "@0 = fma($1, $2, $3);",
    "@0 = ($1 - $2) * $3;",
    "@0 = fence($1, $2, $3);",
    "@0 = given[#1 * p.window + (place - #2) * #3 + #4];",
    "@0 = select($1, rings[at(#2)], p.fed != 0u);",
    "@0 = rings[cell(#1, #2, #3, #4)];",
    "rings[cell(#1, #2, #3, #4)] = $0;",
    "made[at(tick * COLUMNS + #1)] = $0;",
];

/// A statement, with `word` spelling each of its marks.
fn spell(statement: &str, word: impl Fn(char, usize) -> String) -> String {
    let (mut text, mut letters) = (String::new(), statement.chars());
    while let Some(letter) = letters.next() {
        match letter {
            '@' | '$' | '#' => text += &word(letter, letters.next().map_or(0, |digit| digit as usize - '0' as usize)),
            _ => text.push(letter),
        }
    }
    text + "\n"
}

fn header(code: &Code, times: bool) -> String {
    format!("const COLUMNS = {}u;\nconst TIMES = {times};\n{}", code.columns, include_str!("step.wgsl"))
}

/// The constants are in a uniform buffer, which a GPU reads as fast as a register.
pub(super) fn unrolled(code: &Code, times: bool) -> String {
    let statement = |&(kind, words): &(Kind, [u32; 5])| {
        spell(STATEMENTS[kind as usize], |mark, n| match (mark, (words[n] as usize).checked_sub(CONSTANT)) {
            ('#', _) => format!("{}u", words[n]),
            (_, Some(constant)) => format!("constants[{}][{}]", constant / 4, constant % 4),
            (_, None) => format!("r{}", words[n]),
        })
    };
    format!(
        "{}@group(0) @binding(6) var<uniform> constants: array<vec4<real>, {}>;\nfn execute() {{\n{}{}}}\n",
        header(code, times),
        code.constants.len().div_ceil(4).max(1),
        (0..code.rows).map(|row| format!("var r{row}: real;\n")).collect::<String>(),
        code.instructions.iter().map(statement).collect::<String>(),
    )
}

pub(super) fn interpreted(code: &Code, times: bool) -> String {
    let word = |mark, n| match mark {
        '@' => format!("rows[at(i.words[{n}])]"),
        '$' => format!("operand(i.words[{n}])"),
        _ => format!("i.words[{n}]"),
    };
    let case = |(kind, statement)| format!("case {kind}u {{ {} }}\n", spell(statement, word));
    format!(
        "{}const CONSTANT = {CONSTANT}u;\n{}fn interpret(i: Instruction) {{ switch i.kind {{\n{}default {{}} }} }}\n",
        header(code, times),
        include_str!("interpret.wgsl"),
        STATEMENTS.into_iter().enumerate().map(case).collect::<String>(),
    )
}
