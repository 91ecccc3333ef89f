//! Finds the place where the last reading of a log stopped.
//!
//! Times alone cannot: lines share them, and those of stdout and stderr are not in order. Counting
//! bytes from the start cannot either, since the node rotates the file. So the place is a count of
//! bytes from a line with a known time.

use jiff::{SignedDuration, Timestamp};

/// Far more than the lines of stdout and stderr are ever out of order.
const OVERLAP: SignedDuration = SignedDuration::from_secs(10);
const MAX_STAMP: usize = 40;
const MAX_REMARK_BYTES: usize = 300;

#[derive(Debug, Default)]
pub struct LogCursor {
    /// The greatest time so far, and how many bytes have been passed on since the first line that
    /// had it began.
    place: Option<(Timestamp, usize)>,
    /// The place was rotated away, perhaps with lines after it.
    pub has_gap: bool,
}

impl LogCursor {
    pub fn since(&self) -> Option<Timestamp> {
        self.place?.0.checked_sub(OVERLAP).ok()
    }

    pub fn reading(&mut self) -> Reading<'_> {
        Reading {
            is_seeking: self.place.is_some(),
            bookmark: self,
            part: Part::Stamp,
            unstamped: Vec::new(),
            repeated: 0,
        }
    }
}

#[derive(Clone, Copy)]
enum Part {
    Stamp,
    Text,
    /// A line with no time: the end of one that began before `since`, or the node's own error.
    Remark,
}

/// One answer to a request with `timestamps=true`.
pub struct Reading<'a> {
    bookmark: &'a mut LogCursor,
    part: Part,
    unstamped: Vec<u8>,
    is_seeking: bool,
    /// How many of the next bytes an earlier reading has passed on.
    repeated: usize,
}

impl Reading<'_> {
    /// The bytes that are new, without their times.
    pub fn take(&mut self, chunk: &[u8]) -> Vec<u8> {
        let mut new = Vec::with_capacity(chunk.len());
        for mut piece in chunk.split_inclusive(|byte| *byte == b'\n') {
            let ends_line = piece.ends_with(b"\n");
            if matches!(self.part, Part::Stamp) {
                piece = self.read_stamp(piece);
            }
            match self.part {
                Part::Text if !self.is_seeking => {
                    let repeated = self.repeated.min(piece.len());
                    self.repeated -= repeated;
                    new.extend_from_slice(&piece[repeated..]);
                    if let Some((_, bytes)) = &mut self.bookmark.place {
                        *bytes += piece.len() - repeated;
                    }
                }
                Part::Remark => self.unstamped.extend(
                    piece
                        .iter()
                        .take(MAX_REMARK_BYTES.saturating_sub(self.unstamped.len())),
                ),
                Part::Text | Part::Stamp => {}
            }
            if ends_line {
                self.part = Part::Stamp;
                if !self.unstamped.is_empty() && !self.unstamped.ends_with(b"\n") {
                    self.unstamped.push(b'\n');
                }
            }
        }
        new
    }

    /// Returns the rest of the piece.
    fn read_stamp<'a>(&mut self, piece: &'a [u8]) -> &'a [u8] {
        if self.unstamped.ends_with(b"\n") {
            self.unstamped.clear();
        }
        let head = &piece[..piece.len().min(MAX_STAMP)];
        let (stamp, rest) = piece.split_at(
            head.iter()
                .position(|byte| *byte == b' ')
                .map_or(head.len(), |space| space + 1),
        );
        self.unstamped.extend_from_slice(stamp);
        match self
            .unstamped
            .strip_suffix(b" ")
            .and_then(|stamp| std::str::from_utf8(stamp).ok()?.parse().ok())
        {
            Some(time) => self.begin_line(time),
            None if self.unstamped.ends_with(b" ") || self.unstamped.len() >= MAX_STAMP => {
                self.part = Part::Remark
            }
            None => {}
        }
        rest
    }

    fn begin_line(&mut self, time: Timestamp) {
        self.part = Part::Text;
        self.unstamped.clear();
        match self.bookmark.place {
            Some((newest, bytes)) if time == newest && self.is_seeking => {
                self.is_seeking = false;
                self.repeated = bytes;
            }
            Some((newest, _)) if time <= newest => {}
            _ => {
                self.bookmark.has_gap |= self.is_seeking;
                self.bookmark.place = Some((time, 0));
                self.is_seeking = false;
                self.repeated = 0;
            }
        }
    }

    /// The kubelet ends an answer with its error, under status 200.
    pub fn complaint(&self) -> Option<String> {
        Some(String::from_utf8_lossy(&self.unstamped).trim().to_owned())
            .filter(|text| !text.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn line(second: u8, text: &[u8]) -> Vec<u8> {
        [
            format!("2026-01-01T00:00:{second:02}.000000000Z ").as_bytes(),
            text,
            b"\n",
        ]
        .concat()
    }

    fn any_text() -> impl Strategy<Value = Vec<u8>> {
        prop::collection::vec(prop::sample::select(&b"ab \r\0\xff"[..]), 0..60)
    }

    proptest! {
        #![proptest_config(crate::seeded(512))]

        #[test]
        fn any_breaks_lose_and_repeat_nothing(
            lines in prop::collection::vec((0..6u8, any_text()), 0..12),
            breaks in prop::collection::vec(0..600usize, 0..5),
            chunk in 1..90usize,
        ) {
            let served: Vec<u8> = lines
                .iter()
                .flat_map(|(second, text)| line(*second, text))
                .collect();
            let mut bookmark = LogCursor::default();
            let mut passed = Vec::new();
            for end in breaks.into_iter().chain([usize::MAX; 2]) {
                let mut reading = bookmark.reading();
                passed.extend(
                    served[..end.min(served.len())]
                        .chunks(chunk)
                        .flat_map(|chunk| reading.take(chunk)),
                );
            }
            prop_assert_eq!(
                passed,
                lines
                    .iter()
                    .flat_map(|(_, text)| [text, &b"\n"[..]].concat())
                    .collect::<Vec<_>>()
            );
            prop_assert!(!bookmark.has_gap);
        }
    }

    #[test]
    fn a_rotation_is_a_gap_only_if_it_took_the_place_away() {
        let mut bookmark = LogCursor::default();
        bookmark
            .reading()
            .take(&[line(1, b"a"), line(2, b"b")].concat());
        assert_eq!(
            (
                bookmark
                    .reading()
                    .take(&[line(2, b"b"), line(3, b"c")].concat()),
                bookmark.has_gap
            ),
            (b"c\n".to_vec(), false)
        );
        assert_eq!(
            (bookmark.reading().take(&line(5, b"e")), bookmark.has_gap),
            (b"e\n".to_vec(), true)
        );
    }

    #[test]
    fn what_has_no_time_is_not_the_tasks() {
        let mut bookmark = LogCursor::default();
        let mut reading = bookmark.reading();
        assert_eq!(
            (
                reading.take(&[b"end of a line\n", &line(1, b"a")[..]].concat()),
                reading.complaint()
            ),
            (b"a\n".to_vec(), None)
        );
        assert_eq!(reading.take(b"unable to retrieve container logs"), b"");
        assert_eq!(
            reading.complaint().unwrap(),
            "unable to retrieve container logs"
        );
    }
}
