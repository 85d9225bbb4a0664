//! Tables for people to read, in one style for every command.

use comfy_table::{CellAlignment, LineStyle, Table, TableStyle};
use trieage::records::printable;

/// No frame, and one rule under the header.
const STYLE: TableStyle = TableStyle::new().header_separator(LineStyle::none().fill('─').junction('─'));

/// A table whose first `text_columns` columns are set left and the rest, the numbers, right.
/// Cells may hold users' text: control characters are spelled out.
pub fn table<Row: IntoIterator<Item: AsRef<str>>>(
    header: impl IntoIterator<Item: AsRef<str>>,
    rows: impl IntoIterator<Item = Row>,
    text_columns: usize,
) -> String {
    let mut table = Table::new();
    table.load_style(STYLE).set_header(cells(header)).add_rows(rows.into_iter().map(cells));
    for column in table.column_iter_mut().skip(text_columns) {
        column.set_cell_alignment(CellAlignment::Right);
    }
    table.trim_fmt()
}

fn cells(row: impl IntoIterator<Item: AsRef<str>>) -> Vec<String> {
    row.into_iter().map(|cell| printable(cell.as_ref()).into_owned()).collect()
}

pub fn percent(fraction: f64) -> String {
    format!("{:.1}%", 100.0 * fraction)
}
