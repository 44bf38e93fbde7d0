//! Text in any encoding as UTF-8. No byte is ever replaced, since two keys could then become one.

use std::fmt;
use std::io::{self, BufRead, BufReader, Read};

use encoding_rs::{DecoderResult, Encoding, UTF_8};

const MAX_MARK_BYTES: u64 = 3;
const BUFFER_BYTES: usize = 64 << 10;

/// The cause of a failed read, once the text before the bad bytes has been delivered.
#[derive(Debug)]
pub struct Malformed(&'static Encoding);

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the text is not valid {}; is that its encoding?", self.0.name())
    }
}

impl std::error::Error for Malformed {}

/// `bytes` are in the encoding of their byte order mark, else in `named`, else in UTF-8.
/// UTF-8 passes unchecked: each column is checked when it is decoded.
pub fn to_utf8(
    mut bytes: impl Read + Send + 'static,
    named: Option<&'static Encoding>,
) -> io::Result<Box<dyn Read + Send>> {
    let mut start = Vec::new();
    bytes.by_ref().take(MAX_MARK_BYTES).read_to_end(&mut start)?;
    let (encoding, mark_bytes) = Encoding::for_bom(&start).unwrap_or((named.unwrap_or(UTF_8), 0));
    let bytes = io::Cursor::new(start.split_off(mark_bytes)).chain(bytes);
    if encoding == UTF_8 {
        return Ok(Box::new(bytes));
    }
    let (input, decoder) =
        (BufReader::with_capacity(BUFFER_BYTES, bytes), encoding.new_decoder_without_bom_handling());
    // The outer buffer always gives the decoder room for a whole character.
    Ok(Box::new(BufReader::new(Transcoder { input, decoder, outcome: None })))
}

/// `encoding_rs_io` has no mode that fails on bad bytes.
struct Transcoder<R> {
    input: BufReader<R>,
    decoder: encoding_rs::Decoder,
    /// Once decoding has stopped: whether it reached the end.
    outcome: Option<bool>,
}

impl<R: Read> Read for Transcoder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.outcome.is_none() {
            let bytes = self.input.fill_buf()?;
            let is_last = bytes.is_empty();
            let (result, read, written) =
                self.decoder.decode_to_utf8_without_replacement(bytes, buffer, is_last);
            self.input.consume(read);
            self.outcome = match result {
                DecoderResult::Malformed(..) => Some(false),
                DecoderResult::InputEmpty if is_last => Some(true),
                _ => None,
            };
            if written > 0 {
                return Ok(written);
            }
        }
        match self.outcome {
            Some(true) => Ok(0),
            _ => Err(io::Error::other(Malformed(self.decoder.encoding()))),
        }
    }
}
