//! The choice of instruction set, and the few vector operations that the kernels use.

mod kernel;

pub use kernel::Kernel;
