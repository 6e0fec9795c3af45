//! The part of anyweights/c.h that this example uses.
#![allow(non_camel_case_types)]

use std::os::raw::{c_char, c_void};

macro_rules! opaque {
    ($($name:ident),*) => {
        $(#[repr(C)] pub struct $name([u8; 0]);)*
    };
}

opaque!(anyweights_error, anyweights_model, anyweights_notes);
opaque!(anyweights_options, anyweights_tensor, anyweights_value);

#[repr(C)]
pub struct anyweights_string {
    pub data: *const c_char,
    pub size: usize,
}

#[repr(C)]
pub struct anyweights_note {
    pub code: anyweights_string,
    pub text: anyweights_string,
    pub is_loss: bool,
}

#[repr(C)]
pub struct anyweights_metadata_entry {
    pub key: anyweights_string,
    pub text: anyweights_string,
    pub value: *const anyweights_value,
}

#[repr(C)]
pub struct anyweights_cast_losses {
    pub overflows: u64,
    pub underflows: u64,
}

#[link(name = "anyweights-c")]
extern "C" {
    pub fn anyweights_error_code(error: *const anyweights_error) -> anyweights_string;
    pub fn anyweights_error_message(error: *const anyweights_error) -> anyweights_string;
    pub fn anyweights_error_hint(error: *const anyweights_error) -> anyweights_string;
    pub fn anyweights_error_free(error: *mut anyweights_error);

    pub fn anyweights_notes_count(notes: *const anyweights_notes) -> usize;
    pub fn anyweights_notes_get(
        notes: *const anyweights_notes,
        index: usize,
        note: *mut anyweights_note,
    ) -> *mut anyweights_error;

    pub fn anyweights_open(
        path: *const c_char,
        options: *const anyweights_options,
        model: *mut *mut anyweights_model,
    ) -> *mut anyweights_error;
    pub fn anyweights_model_free(model: *mut anyweights_model);
    pub fn anyweights_model_notes(model: *const anyweights_model) -> *const anyweights_notes;
    pub fn anyweights_model_metadata_count(model: *const anyweights_model) -> usize;
    pub fn anyweights_model_metadata(
        model: *const anyweights_model,
        index: usize,
        entry: *mut anyweights_metadata_entry,
    ) -> *mut anyweights_error;
    pub fn anyweights_model_tensor_count(model: *const anyweights_model) -> usize;
    pub fn anyweights_model_tensor(
        model: *const anyweights_model,
        index: usize,
        tensor: *mut *mut anyweights_tensor,
    ) -> *mut anyweights_error;

    pub fn anyweights_tensor_free(tensor: *mut anyweights_tensor);
    pub fn anyweights_tensor_name(tensor: *const anyweights_tensor) -> anyweights_string;
    pub fn anyweights_tensor_dtype(tensor: *const anyweights_tensor) -> anyweights_string;
    pub fn anyweights_tensor_rank(tensor: *const anyweights_tensor) -> usize;
    pub fn anyweights_tensor_shape(tensor: *const anyweights_tensor) -> *const u64;
    pub fn anyweights_tensor_has_values(tensor: *const anyweights_tensor) -> bool;
    pub fn anyweights_tensor_element_count(tensor: *const anyweights_tensor) -> u64;
    pub fn anyweights_tensor_read_as(
        tensor: *const anyweights_tensor,
        dtype: *const c_char,
        options: *const anyweights_options,
        out: *mut c_void,
        size: usize,
        losses: *mut anyweights_cast_losses,
    ) -> *mut anyweights_error;
}
