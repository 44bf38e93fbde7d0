//! Switches with which tests reach rare paths on small inputs. Only the feature `stress` can set them.

/// The switches. They change sizes and inject faults, and never how work is scheduled.
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(all(feature = "stress", feature = "serde"), derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(all(feature = "stress", feature = "serde"), serde(default, deny_unknown_fields))]
pub struct Stress {
    /// Every key gets the same partition, bucket and tag.
    pub constant_hash: bool,
    /// A table of more rows than this does not fit in memory.
    pub table_rows: Option<usize>,
    /// The most rows in a morsel. The thresholds that are measured in morsels shrink with it.
    pub morsel_rows: Option<usize>,
    /// The spill write with this number, counted from 0, finds the disk full.
    pub fail_spill_write: Option<u64>,
    /// The spill read with this number, counted from 0, finds its block damaged.
    pub fail_spill_read: Option<u64>,
}

impl Stress {
    /// A threshold of `rows` rows, shrunk in step with the morsels.
    pub(crate) fn scale(self, rows: usize) -> usize {
        const USUAL_MORSEL_ROWS: usize = 1 << 16;
        self.morsel_rows.map_or(rows, |morsel| rows.saturating_mul(morsel).div_ceil(USUAL_MORSEL_ROWS))
    }
}

/// A join's switches. Without the feature it is empty, and the compiler drops the code behind them.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Switches(#[cfg(feature = "stress")] pub Stress);

impl Switches {
    #[inline(always)]
    pub fn get(self) -> Stress {
        #[cfg(feature = "stress")]
        return self.0;
        #[cfg(not(feature = "stress"))]
        Stress::default()
    }
}
