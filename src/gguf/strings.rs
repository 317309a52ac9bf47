//! An array of strings in one allocation: vocabularies have a million entries.

/// Entries are bytes, because published files hold tokens that are not UTF-8.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Strings {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Strings {
    pub fn push(&mut self, entry: impl AsRef<[u8]>) {
        self.bytes.extend_from_slice(entry.as_ref());
        self.ends.push(self.bytes.len());
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn get(&self, index: usize) -> Option<&[u8]> {
        (index < self.len()).then(|| self.entry(index))
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        (0..self.len()).map(|index| self.entry(index))
    }

    pub(super) fn entry(&self, index: usize) -> &[u8] {
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.bytes[start..self.ends[index]]
    }
}

impl<T: AsRef<[u8]>> FromIterator<T> for Strings {
    fn from_iter<I: IntoIterator<Item = T>>(entries: I) -> Self {
        let mut strings = Self::default();
        entries.into_iter().for_each(|entry| strings.push(entry));
        strings
    }
}
