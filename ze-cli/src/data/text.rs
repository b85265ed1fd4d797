//! Parses numbers from text, row by row.
//!
//! The decimal mark is a dot, and digits aren't grouped. A file that is also valid under another
//! convention, such as `1,5` on each line, is refused, because a wrong guess would silently give
//! wrong numbers.

use super::element::{Element, NumberError};
use crate::failure::InputError;

const DELIMITERS: [char; 3] = [',', ';', '\t'];
const NUMBER_FORMAT_HELP: &str = "write a dot for the decimal mark, and don't group digits";

/// Reads `1,2,3`, from the command line.
pub fn list(element: Element, text: &str) -> Result<Vec<u8>, InputError> {
    let mut bytes = Vec::new();
    for word in text.strip_suffix(',').unwrap_or(text).split(',') {
        number(element, word.trim(), &mut bytes)?;
    }
    Ok(bytes)
}

/// Reads a file: a list, a column, a table, or an array as JSON and Python write it.
pub fn table(element: Element, text: &str) -> Result<Vec<u8>, InputError> {
    let lines = (1..).zip(text.lines().map(without_comment));
    let rows: Vec<_> = lines.filter(|(_, line)| !is_blank(line)).collect();
    let bracketed = rows
        .first()
        .is_some_and(|row| row.1.trim_start().starts_with(['[', '{']));
    let at = |line: usize| move |error: InputError| error.within(format!("line {line}"));

    let mut bytes = Vec::new();
    let mut widths = Vec::new();
    for &(line, row) in &rows {
        let row = if bracketed { row.trim_start() } else { row };
        widths.push(read_row(element, row, &mut bytes).map_err(at(line))?);
    }
    if bracketed {
        return Ok(bytes);
    }
    refuse_other_conventions(element, &rows)?;
    // A spreadsheet pads a short row with empty cells. Except in the last row, those are missing
    // values.
    let widest = widths.iter().copied().max().unwrap_or_default();
    let mut inner = rows.iter().zip(widths).take(rows.len().saturating_sub(1));
    match inner.find(|((_, row), width)| *width < widest && is_padded_to(row, widest)) {
        Some((&(line, _), _)) => Err(at(line)(missing())),
        None => Ok(bytes),
    }
}

/// A comment starts with `# `. `#N/A` is a spreadsheet's missing value, not a comment.
fn without_comment(line: &str) -> &str {
    let starts =
        |&(at, _): &(usize, &str)| line[at + 1..].chars().next().is_none_or(|it| it == ' ');
    match line.match_indices('#').find(starts) {
        Some((at, _)) if !line[..at].ends_with('#') => &line[..at],
        _ => line,
    }
}

/// `""` alone is how a table of one column spells an empty cell.
fn is_blank(line: &str) -> bool {
    line.trim() != "\"\"" && line.trim_matches(is_separator).is_empty()
}

fn is_separator(character: char) -> bool {
    character.is_whitespace() || DELIMITERS.contains(&character) || character == '"'
}

fn is_padding(character: char) -> bool {
    character.is_whitespace() || "[]{}\u{200b}".contains(character)
}

fn is_padded_to(row: &str, width: usize) -> bool {
    row.split(DELIMITERS).count() >= width
}

/// Returns how many numbers the row has.
fn read_row(element: Element, row: &str, bytes: &mut Vec<u8>) -> Result<usize, InputError> {
    let mut quoted = row.split('"').skip(1).step_by(2);
    if let Some(cell) = quoted.find(|cell| cell.trim().contains(is_separator)) {
        return Err(InputError::new(
            format!("{} is not a number", excerpt(cell)),
            NUMBER_FORMAT_HELP,
        ));
    }
    if row.trim_matches(is_padding).trim_matches(',').is_empty() {
        return Ok(0);
    }
    let start = bytes.len();
    // In a row that has commas or semicolons, tabs are only for alignment.
    let delimiters = if row.contains([',', ';']) {
        &DELIMITERS[..2]
    } else {
        &DELIMITERS[2..]
    };
    let cells = row.trim_end_matches(|it| is_separator(it) || is_padding(it));
    for cell in cells.split(delimiters) {
        let cell = cell.trim_matches(|it| is_padding(it) || it == '"');
        if cell.is_empty() {
            return Err(missing());
        }
        let words = cell
            .split([' ', '\t', '[', ']'])
            .filter(|word| !word.is_empty());
        for word in words {
            number(element, word.trim_matches('"'), bytes)?;
        }
    }
    Ok((bytes.len() - start) / element.size())
}

/// Refuses a file in which every comma, or every space, could be a decimal mark or a thousands
/// separator.
fn refuse_other_conventions(element: Element, rows: &[(usize, &str)]) -> Result<(), InputError> {
    for (mark, separators) in [(',', [' ', ';', '\t']), (' ', DELIMITERS)] {
        let pieces = || {
            let split = rows
                .iter()
                .flat_map(|&(line, row)| row.split(separators).map(move |it| (line, it)));
            split
                .map(|(line, it)| (line, it.trim_matches(is_separator)))
                .filter(|it| !it.1.is_empty())
        };
        let marked = || pieces().filter(|it| it.1.contains(mark));
        let Some((line, piece)) = marked().next() else {
            continue;
        };
        // `100 200` on every line is a table. It is ambiguous if another line holds a single
        // number, or if a group starts with zero, as in `1 000`.
        let suspect = match mark {
            ',' => pieces().nth(1).is_some(),
            _ => pieces().any(|it| !it.1.contains(' ') || it.1.contains(" 0")),
        };
        if suspect && marked().all(|it| could_be_one_number(element, it.1, mark)) {
            let help =
                format!("if it is one, {NUMBER_FORMAT_HELP}; if not, separate numbers with `, `");
            let problem = format!("{} could be one number or several", excerpt(piece));
            return Err(InputError::new(problem, help).within(format!("line {line}")));
        }
    }
    Ok(())
}

fn could_be_one_number(element: Element, piece: &str, mark: char) -> bool {
    let fits = |word: &str| element.parse(word, &mut Vec::new()).is_ok();
    let with_decimal_comma = piece.split_once(',').is_some_and(|(whole, fraction)| {
        let whole =
            ungrouped(whole, '.').filter(|_| fraction.starts_with(|it: char| it.is_ascii_digit()));
        whole.is_some_and(|whole| fits(&format!("{whole}.{fraction}")))
    });
    let (whole, fraction) = piece.split_once('.').unwrap_or((piece, "0"));
    with_decimal_comma || ungrouped(whole, mark).is_some_and(|it| fits(&format!("{it}.{fraction}")))
}

/// Turns `1,234` into `1234`. Returns `None` if a mark is not where a thousands separator goes.
fn ungrouped(whole: &str, mark: char) -> Option<String> {
    let mut groups = whole.trim_start_matches(['-', '+', '−']).split(mark);
    let first_fits = (1..=3).contains(&groups.next()?.len()) || !whole.contains(mark);
    (first_fits && groups.all(|group| group.len() == 3)).then(|| whole.replace(mark, ""))
}

fn number(element: Element, word: &str, bytes: &mut Vec<u8>) -> Result<(), InputError> {
    element.parse(word, bytes).map_err(|reason| {
        let (problem, help) = match reason {
            _ if word.is_empty() => return missing(),
            NumberError::NotANumber if word.starts_with(char::is_alphabetic) => (
                "is not a number".to_owned(),
                "give a number in every place, and put `# ` before a title or a row of column names",
            ),
            NumberError::NotANumber => (
                "is not a number".to_owned(),
                "write it as in `-1234.5` or `1e-3`, with no unit and no grouping of digits",
            ),
            NumberError::NotWhole => (
                format!("is not a whole number, as `{element}` needs"),
                "write it with no dot, or use a type such as `f32`",
            ),
            NumberError::OutOfRange => (
                format!("is beyond the range of `{element}`"),
                "use a type that holds it",
            ),
        };
        InputError::new(format!("{} {problem}", excerpt(word)), help)
    })
}

fn missing() -> InputError {
    InputError::new(
        "a number is missing",
        "fill the empty cell; skipping it would shift all the numbers after it",
    )
}

fn excerpt(text: &str) -> String {
    let start: String = text.chars().take(40).flat_map(char::escape_debug).collect();
    let ellipsis = text.chars().nth(40).map_or("", |_| "…");
    format!("`{start}{ellipsis}`")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Vec<f32>, String> {
        let bytes = table(Element::named("f32").unwrap(), text).map_err(|it| it.problem)?;
        Ok(bytes
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(f32::from_le_bytes)
            .collect())
    }

    #[test]
    fn any_layout_gives_the_same_numbers() {
        for text in [
            "1,2.5,-3,400",
            "1 2.5 -3 400\n",
            "1\n2.5\n\n-3\n400\n\n",
            "1,2.5\n-3,400\n,\n",
            "1;2.5;\n-3;400;\n",
            "1\t2.5\t-3\n400\t\t\n",
            "  1,\t2.5,\n  -3, 4e2,\n",
            "\"1\",\"2.5\"\n\"\u{a0}−3\",\"400\"",
            "# weights\n1 2.5 # first\n#\n-3 400",
            "[\n [1,2.5],\n [-3,400]\n]",
            "[\n\t1,\n\t2.5,\n\t-3,\n\t400\n]",
            "{1, 2.5, -3, 400,}",
            "[[ 1.   2.5]\n [-3.  400. ]]",
        ] {
            assert_eq!(read(text), Ok(vec![1.0, 2.5, -3.0, 400.0]), "{text:?}");
        }
    }

    #[test]
    fn plain_tables_are_not_ambiguous() {
        for text in [
            "100,200,300,400",
            "100 200\n300 400",
            "100, 200\n300, 400",
            "[100,200]\n[300,400]",
        ] {
            assert_eq!(read(text), Ok(vec![100.0, 200.0, 300.0, 400.0]), "{text:?}");
        }
    }

    #[test]
    fn what_could_be_misread_is_refused_with_its_line() {
        for (text, problem) in [
            ("1\n2,5\n", "line 2: `2,5` could be one number or several"),
            ("1,5;2,25", "line 1: `1,5` could be one number or several"),
            (
                "1,234.5\n7.5",
                "line 1: `1,234.5` could be one number or several",
            ),
            (
                "1.234,5\n7",
                "line 1: `1.234,5` could be one number or several",
            ),
            (
                "5\n1 234.5",
                "line 2: `1 234.5` could be one number or several",
            ),
            ("\"1,5\",\"2,5\"", "line 1: `1,5` is not a number"),
            ("1\u{202f}234", "line 1: `1\\u{202f}234` is not a number"),
            ("1\n\"\"\n3", "line 2: a number is missing"),
            ("1\t2\n\t4", "line 2: a number is missing"),
            ("1,,3", "line 1: a number is missing"),
            ("1.5,2,\n4,5,6", "line 1: a number is missing"),
            ("1\n#N/A\n3", "line 2: `#N/A` is not a number"),
            ("1\n####\n3", "line 2: `####` is not a number"),
            ("x,y\n1,2", "line 1: `x` is not a number"),
        ] {
            assert_eq!(read(text), Err(problem.to_owned()), "{text:?}");
        }
    }

    #[test]
    fn no_text_causes_a_panic() {
        let mut random = fastrand::Rng::with_seed(1);
        let alphabet: Vec<char> = "0019,,..; \t\n\"#[]e-−é".chars().collect();
        let accepted = (0..20_000).filter(|_| {
            let length = random.usize(..12);
            let text: String = (0..length)
                .map(|_| *random.choice(&alphabet).unwrap())
                .collect();
            table(Element::named("i16").unwrap(), &text).is_ok() | read(&text).is_ok()
        });
        assert!(accepted.count() > 1000);
    }
}
