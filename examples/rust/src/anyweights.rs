//! Safe types over `ffi`. Each owns one handle, which is valid until it is dropped.

use crate::ffi::*;
use std::ffi::CStr;
use std::mem::{size_of_val, MaybeUninit};
use std::ptr::{null, null_mut};
use std::slice;

pub struct Error {
    pub code: String,
    pub message: String,
    pub hint: String,
}

pub struct Note {
    pub text: String,
    pub is_loss: bool,
}

pub struct Model(*mut anyweights_model);

/// It needs no lifetime, because it stays usable after its model is gone.
pub struct Tensor(*mut anyweights_tensor);

// A handle may move between threads, and many may use it through const pointers.
unsafe impl Send for Model {}
unsafe impl Sync for Model {}
unsafe impl Send for Tensor {}
unsafe impl Sync for Tensor {}

/// The handle that `text` came from must be alive.
unsafe fn copied(text: anyweights_string) -> String {
    String::from_utf8_lossy(slice::from_raw_parts(text.data.cast(), text.size)).into_owned()
}

/// Takes `error` over.
unsafe fn check(error: *mut anyweights_error) -> Result<(), Error> {
    if error.is_null() {
        return Ok(());
    }
    let result = Error {
        code: copied(anyweights_error_code(error)),
        message: copied(anyweights_error_message(error)),
        hint: copied(anyweights_error_hint(error)),
    };
    anyweights_error_free(error);
    Err(result)
}

/// What `call` leaves in its output, which it must set unless it fails.
unsafe fn output<T>(call: impl FnOnce(*mut T) -> *mut anyweights_error) -> Result<T, Error> {
    let mut result = MaybeUninit::uninit();
    check(call(result.as_mut_ptr()))?;
    Ok(result.assume_init())
}

impl Model {
    pub fn open(path: &CStr) -> Result<Model, Error> {
        unsafe { output(|model| anyweights_open(path.as_ptr(), null(), model)).map(Model) }
    }

    pub fn notes(&self) -> Result<Vec<Note>, Error> {
        unsafe {
            let notes = anyweights_model_notes(self.0);
            let note_at = |index| {
                let note = output(|note| anyweights_notes_get(notes, index, note))?;
                Ok(Note {
                    text: copied(note.text),
                    is_loss: note.is_loss,
                })
            };
            (0..anyweights_notes_count(notes)).map(note_at).collect()
        }
    }

    pub fn metadata(&self) -> Result<Vec<(String, String)>, Error> {
        unsafe {
            let entry_at = |index| {
                let entry = output(|entry| anyweights_model_metadata(self.0, index, entry))?;
                Ok((copied(entry.key), copied(entry.text)))
            };
            (0..anyweights_model_metadata_count(self.0))
                .map(entry_at)
                .collect()
        }
    }

    pub fn tensors(&self) -> Result<Vec<Tensor>, Error> {
        unsafe {
            (0..anyweights_model_tensor_count(self.0))
                .map(|index| output(|out| anyweights_model_tensor(self.0, index, out)).map(Tensor))
                .collect()
        }
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        unsafe { anyweights_model_free(self.0) }
    }
}

impl Tensor {
    pub fn name(&self) -> String {
        unsafe { copied(anyweights_tensor_name(self.0)) }
    }

    pub fn dtype(&self) -> String {
        unsafe { copied(anyweights_tensor_dtype(self.0)) }
    }

    pub fn shape(&self) -> &[u64] {
        match unsafe { anyweights_tensor_rank(self.0) } {
            0 => &[],
            rank => unsafe { slice::from_raw_parts(anyweights_tensor_shape(self.0), rank) },
        }
    }

    pub fn has_values(&self) -> bool {
        unsafe { anyweights_tensor_has_values(self.0) }
    }

    /// Dequantizes or casts, as the dtype needs.
    pub fn to_f32(&self) -> Result<Vec<f32>, Error> {
        unsafe {
            let mut values = vec![0.0; anyweights_tensor_element_count(self.0) as usize];
            let (size, out) = (size_of_val(&values[..]), values.as_mut_ptr().cast());
            let dtype = b"F32\0".as_ptr().cast();
            check(anyweights_tensor_read_as(
                self.0,
                dtype,
                null(),
                out,
                size,
                null_mut(),
            ))?;
            Ok(values)
        }
    }
}

impl Drop for Tensor {
    fn drop(&mut self) {
        unsafe { anyweights_tensor_free(self.0) }
    }
}
