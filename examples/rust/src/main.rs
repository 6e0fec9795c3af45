//! Lists a model's metadata and tensors, and reads each floating or quantized tensor as F32.

mod anyweights;
mod ffi;

use anyweights::{Error, Model, Tensor};
use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStringExt;
use std::process::ExitCode;

/// Text from a file may hold escape sequences that a terminal would obey.
fn shown(text: &str) -> String {
    text.replace(char::is_control, "?")
}

/// None for integers, and for codes that stand for other numbers.
fn largest(tensor: &Tensor) -> Result<Option<f32>, Error> {
    if !tensor.has_values() {
        return Ok(None);
    }
    match tensor.to_f32() {
        Ok(values) => Ok(Some(values.into_iter().map(f32::abs).fold(0.0, f32::max))),
        Err(error) if error.code == "not_cast" || error.code == "scales_not_applied" => Ok(None),
        Err(error) => Err(error),
    }
}

fn list(path: &CStr) -> Result<(), Error> {
    let model = Model::open(path)?;
    for note in model.notes()? {
        eprintln!(
            "{}: {}",
            if note.is_loss { "warning" } else { "note" },
            note.text
        );
    }
    for (key, text) in model.metadata()? {
        println!("{} = {}", shown(&key), shown(&text));
    }
    for tensor in model.tensors()? {
        print!(
            "{} {} {:?}",
            shown(&tensor.name()),
            tensor.dtype(),
            tensor.shape()
        );
        match largest(&tensor)? {
            Some(value) => println!(" largest {value}"),
            None => println!(),
        }
    }
    Ok(())
}

fn main() -> ExitCode {
    let path = match std::env::args_os().nth(1) {
        Some(path) => CString::new(path.into_vec()).expect("an argument holds no NUL"),
        None => {
            eprintln!("usage: list MODEL");
            return ExitCode::from(2);
        }
    };
    if let Err(error) = list(&path) {
        eprintln!("error: {}", error.message);
        if !error.hint.is_empty() {
            eprintln!("hint: {}", error.hint);
        }
        return ExitCode::from(2);
    }
    ExitCode::SUCCESS
}
