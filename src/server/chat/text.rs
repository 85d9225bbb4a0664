//! Tokens' bytes to text that is safe to send: whole characters, and nothing that may yet turn out to be a stop string.

use encoding_rs::{Decoder, UTF_8};

pub struct Text {
    utf8: Decoder,
    stops: Vec<String>,
    held_back: String,
}

impl Text {
    pub fn new(stops: Vec<String>) -> Self {
        Self { utf8: UTF_8.new_decoder_without_bom_handling(), stops, held_back: String::new() }
    }

    /// Returns the text that is now certain, and whether a stop string follows it.
    pub fn push(&mut self, bytes: &[u8]) -> (String, bool) {
        self.decode(bytes, false);
        let held = &self.held_back;
        let stop = self.stops.iter().filter_map(|stop| held.find(stop)).min();
        let may_start_a_stop = |&at: &usize| self.stops.iter().any(|stop| stop.starts_with(&held[at..]));
        let end = stop.or_else(|| held.char_indices().map(|(at, _)| at).find(may_start_a_stop)).unwrap_or(held.len());
        (self.held_back.drain(..end).collect(), stop.is_some())
    }

    /// What was held back. Half a character becomes U+FFFD.
    pub fn finish(&mut self) -> String {
        self.decode(&[], true);
        std::mem::take(&mut self.held_back)
    }

    fn decode(&mut self, bytes: &[u8], is_last: bool) {
        self.held_back.reserve(self.utf8.max_utf8_buffer_length(bytes.len()).unwrap_or_default());
        let _ = self.utf8.decode_to_string(bytes, &mut self.held_back, is_last);
    }
}
