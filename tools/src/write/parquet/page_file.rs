//! Keeps the encoded pages of a row group in a temporary file until the group is complete.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use parquet::arrow::arrow_writer::{PageKey, PageStore, PageStoreArgs, PageStoreFactory};
use parquet::errors::Result;

/// One file for all columns. Each page is stored after its length, and its key is its position.
#[derive(Clone, Debug)]
pub struct PageFile {
    file: Arc<File>,
    end: Arc<AtomicU64>,
}

impl PageFile {
    pub fn new() -> std::io::Result<Self> {
        Ok(Self { file: Arc::new(tempfile::tempfile()?), end: Arc::default() })
    }
}

impl PageStoreFactory for PageFile {
    fn create(&self, _: &PageStoreArgs<'_>) -> Result<Box<dyn PageStore>> {
        Ok(Box::new(self.clone()))
    }
}

impl PageStore for PageFile {
    fn put(&mut self, page: Bytes) -> Result<PageKey> {
        let length = page.len().to_ne_bytes();
        let position = self.end.fetch_add((length.len() + page.len()) as u64, Ordering::Relaxed);
        self.file.write_all_at(&length, position)?;
        self.file.write_all_at(&page, position + length.len() as u64)?;
        Ok(PageKey::new(position))
    }

    fn take(&mut self, key: PageKey) -> Result<Bytes> {
        let mut length = [0; size_of::<usize>()];
        self.file.read_exact_at(&mut length, key.get())?;
        let mut page = vec![0; usize::from_ne_bytes(length)];
        self.file.read_exact_at(&mut page, key.get() + length.len() as u64)?;
        Ok(page.into())
    }
}
