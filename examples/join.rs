//! Joins orders to their customers: `cargo run --example join`.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow_cast::display::array_value_to_string;
use keyweld::{JoinKind, Options};

pub fn main() -> Result<(), Box<dyn std::error::Error>> {
    let orders = RecordBatch::try_from_iter([
        ("order", Arc::new(Int64Array::from(vec![1, 2, 3])) as ArrayRef),
        ("customer", Arc::new(Int64Array::from(vec![7, 9, 7]))),
    ])?;
    let customers = RecordBatch::try_from_iter([
        ("customer", Arc::new(Int64Array::from(vec![7, 8])) as ArrayRef),
        ("name", Arc::new(StringArray::from(vec!["Ada", "Bo"]))),
    ])?;

    let options = Options { how: JoinKind::Left, ordered: true, ..Options::on(["customer"]) };
    for batch in keyweld::join(orders, customers, &options)? {
        let batch = batch?;
        for row in 0..batch.num_rows() {
            let values: Result<Vec<_>, _> =
                batch.columns().iter().map(|column| array_value_to_string(column, row)).collect();
            println!("{}", values?.join("\t"));
        }
    }
    Ok(())
}
