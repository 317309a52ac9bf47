//! GGUF files written byte by byte, in ways that our own writer never chooses.

#[derive(Clone, Default)]
pub struct RawGguf {
    keys: Vec<Vec<u8>>,
    tensors: Vec<Vec<u8>>,
}

impl RawGguf {
    pub fn string(text: &str) -> Vec<u8> {
        [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
    }

    pub fn key(mut self, name: &str, type_id: u32, value: &[u8]) -> Self {
        (self.keys).push([&Self::string(name), &type_id.to_le_bytes()[..], value].concat());
        self
    }

    pub fn text(self, name: &str, text: &str) -> Self {
        self.key(name, 8, &Self::string(text))
    }

    pub fn u32(self, name: &str, number: u32) -> Self {
        self.key(name, 4, &number.to_le_bytes())
    }

    /// `shape` is in GGUF's order.
    pub fn tensor(mut self, name: &str, shape: &[u64], type_id: u32, offset: u64) -> Self {
        let mut row = Self::string(name);
        row.extend((shape.len() as u32).to_le_bytes());
        row.extend(shape.iter().flat_map(|len| len.to_le_bytes()));
        row.extend(type_id.to_le_bytes());
        row.extend(offset.to_le_bytes());
        self.tensors.push(row);
        self
    }

    pub fn header(&self, alignment: usize) -> Vec<u8> {
        let counts = [&self.tensors, &self.keys].map(|list| (list.len() as u64).to_le_bytes());
        let parts = [
            b"GGUF\x03\0\0\0".to_vec(),
            counts.concat(),
            self.keys.concat(),
            self.tensors.concat(),
        ];
        let mut header = parts.concat();
        header.resize(header.len().next_multiple_of(alignment), 0);
        header
    }
}
