//! The C ABI: the only `extern "C"` in the library. cbindgen turns it into `include/keyweld.h`, so
//! the items here have their C names, and their comments are written for C.
//!
//! `Option<&T>` and `Option<Box<T>>` are pointers that may be NULL. The header's rules are the safety
//! contract of every function.
#![allow(non_camel_case_types)]

mod boundary;
pub mod ffi;

// In the header's order.
mod status;

pub mod allocator;

mod options;

mod callbacks;

#[cfg(feature = "driver")]
mod plain;

mod table;

#[cfg(feature = "driver")]
mod streams;

#[cfg(feature = "hierarchy")]
mod hierarchy;

mod control;

mod build;

mod filter;

mod probe;

#[cfg(test)]
mod tests {
    #[test]
    fn the_committed_header_is_the_generated_one() {
        let generated = include_str!(concat!(env!("OUT_DIR"), "/keyweld.h"));
        let fix = concat!("cp ", env!("OUT_DIR"), "/keyweld.h include/");
        assert!(include_str!("../../include/keyweld.h") == generated, "the header is out of date: {fix}");
    }
}
