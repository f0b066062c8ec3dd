//! Parquet's mixture of run lengths and bit packing, in which levels and dictionary indices are stored.

/// A stream of numbers of `width` bits. Each method returns `None` if the bytes end too soon.
pub(super) struct Rle<'a> {
    bytes: &'a [u8],
    width: usize,
    /// The header of the next run.
    next: usize,
    /// Numbers left in this run.
    left: usize,
    /// The number that this run repeats, or `None` if the run is packed.
    repeated: Option<u32>,
    /// The next packed number's bit.
    bit: usize,
}

impl<'a> Rle<'a> {
    pub(super) fn new(bytes: &'a [u8], width: usize) -> Option<Self> {
        // A level that can only be zero is not stored at all.
        let left = if width == 0 { usize::MAX } else { 0 };
        (width <= 32).then_some(Self { bytes, width, next: 0, left, repeated: Some(0), bit: 0 })
    }

    fn start_run(&mut self) -> Option<()> {
        while self.left == 0 {
            let (header, len) = varint(self.bytes.get(self.next..)?)?;
            let (count, at) = (header as usize >> 1, self.next + len);
            if header & 1 == 1 {
                // The last run may stop short of its padding.
                let stored = (count * self.width).min(self.bytes.len() - at);
                (self.left, self.repeated, self.bit, self.next) = (8 * stored / self.width, None, 8 * at, at + stored);
            } else {
                self.next = at + self.width.div_ceil(8);
                let number =
                    self.bytes.get(at..self.next)?.iter().rfold(0, |number, byte| number << 8 | u32::from(*byte));
                (self.left, self.repeated) = (count, Some(number));
            }
        }
        Some(())
    }

    #[inline(always)]
    fn packed(&self, bit: usize) -> u32 {
        let rest = &self.bytes[bit / 8..];
        let word = rest.first_chunk().map_or_else(
            || rest.iter().rfold(0, |word, byte| word << 8 | u64::from(*byte)),
            |word| u64::from_le_bytes(*word),
        );
        (word >> (bit % 8) & ((1 << self.width) - 1)) as u32
    }

    /// The next number, and how many times it repeats, up to `most`.
    #[inline]
    pub(super) fn run(&mut self, most: usize) -> Option<(u32, usize)> {
        self.start_run()?;
        let (number, most) = (self.repeated.unwrap_or_else(|| self.packed(self.bit)), most.min(self.left));
        let same = |at: &usize| self.packed(self.bit + at * self.width) == number;
        let count = if self.repeated.is_some() { most } else { 1 + (1..most).take_while(same).count() };
        self.advance(count);
        Some((number, count))
    }

    fn advance(&mut self, count: usize) {
        self.left -= count;
        self.bit += count * self.width;
    }

    pub(super) fn skip(&mut self, mut count: usize) -> Option<()> {
        while count > 0 {
            self.start_run()?;
            let step = count.min(self.left);
            self.advance(step);
            count -= step;
        }
        Some(())
    }

    /// Fills `out` with the entries of `table` that the next numbers name.
    pub(super) fn look_up<T: Copy>(&mut self, table: &[T], mut out: &mut [T]) -> Option<()> {
        while !out.is_empty() {
            self.start_run()?;
            let part = out.split_off_mut(..out.len().min(self.left))?;
            match self.repeated {
                Some(number) => part.fill(*table.get(number as usize)?),
                None => {
                    for (at, out) in part.iter_mut().enumerate() {
                        *out = *table.get(self.packed(self.bit + at * self.width) as usize)?;
                    }
                }
            }
            self.advance(part.len());
        }
        Some(())
    }
}

/// A number of up to 32 bits, seven to a byte, and its length.
pub(super) fn varint(bytes: &[u8]) -> Option<(u32, usize)> {
    let len = 1 + bytes.iter().take(5).position(|byte| *byte < 0x80)?;
    Some((bytes[..len].iter().rfold(0, |number, byte| number << 7 | u32::from(byte & 0x7f)), len))
}
