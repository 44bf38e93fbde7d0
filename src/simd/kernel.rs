//! Picks an instruction set at run time.

use std::fmt;

use fearless_simd::Level;

/// An instruction set for the hot loops. All give the same rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "lowercase"))]
pub enum Kernel {
    /// Plain code for any CPU.
    #[default]
    Portable,
    /// x86-64 with AVX2.
    Avx2,
    /// x86-64 with AVX-512, from Ice Lake and Zen 4 on.
    Avx512,
    /// 64-bit Arm.
    Neon,
}

impl Kernel {
    /// The kernels that this CPU can run, the fastest last.
    pub fn available() -> Vec<Self> {
        let all = [Self::Portable, Self::Neon, Self::Avx2, Self::Avx512];
        all.into_iter().filter(|kernel| kernel.level().is_some()).collect()
    }

    /// The proof that this CPU can run the kernel.
    pub(crate) fn level(self) -> Option<Level> {
        match self {
            Self::Portable => Some(Level::fallback()),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => Level::new().as_avx2().map(Level::Avx2),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => Level::new().as_avx512().map(Level::Avx512),
            #[cfg(target_arch = "aarch64")]
            Self::Neon => Level::new().as_neon().map(Level::Neon),
            _ => None,
        }
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Portable => "portable",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
            Self::Neon => "neon",
        })
    }
}
