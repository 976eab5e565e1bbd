//! Fast paths of the scanner, which look at eight bytes at a time.

const ONES: u64 = u64::MAX / 0xff;
const TOPS: u64 = ONES * 0x80;
/// A double holds every whole number of this many digits.
pub(super) const EXACT_DIGITS_MAX: usize = 15;

/// Where the value starts and ends, if at `start` there is a member that needs no second look: no white
/// space or escape, a name that cannot be an index, and a string, a small whole number or null.
#[inline(always)]
pub(super) fn plain_member(bytes: &[u8], start: usize) -> Option<(usize, usize)> {
    let [b'"', ..b'0' | b':'.., ..] = bytes.get(start..)? else {
        return None;
    };
    let name_end = ordinary_end(bytes, start + 1);
    let value = name_end + 2;
    let end = match bytes.get(name_end..)? {
        [b'"', b':', b'"', ..] => {
            let end = ordinary_end(bytes, value + 1);
            (bytes.get(end) == Some(&b'"')).then_some(end + 1)?
        }
        [b'"', b':', b'1'..=b'9', ..] => {
            Some(digits_end(bytes, value)).filter(|end| end - value <= EXACT_DIGITS_MAX)?
        }
        [b'"', b':', b'0', ..] => value + 1,
        [b'"', b':', b'n', b'u', b'l', b'l', ..] => value + 4,
        _ => return None,
    };
    matches!(bytes.get(end), Some(b',' | b'}')).then_some((value, end))
}

/// The first quote, backslash or control character from `start` on, or else the end.
#[inline(always)]
pub(super) fn ordinary_end(bytes: &[u8], start: usize) -> usize {
    let below = |word: u64, limit: u64| word.wrapping_sub(ONES * limit) & !word;
    // Flipping one bit moves the quote next to the control characters.
    first_stop(bytes, start, |word| {
        below(word ^ (ONES * 2), 0x21) | below(word ^ (ONES * 0x5c), 1)
    })
}

/// The first byte that is not a digit from `start` on, or else the end.
#[inline(always)]
pub(super) fn digits_end(bytes: &[u8], start: usize) -> usize {
    first_stop(bytes, start, |word| {
        let values = word ^ (ONES * 0x30);
        values.wrapping_add(ONES * (0x80 - 10)) | values
    })
}

/// `stops` sets the top bit of the first byte to stop at, as it must for a zero. Later bits may be noise.
#[inline(always)]
fn first_stop(bytes: &[u8], mut at: usize, stops: impl Fn(u64) -> u64) -> usize {
    loop {
        let word = match bytes.get(at..at + 8) {
            Some(word) => u64::from_le_bytes(word.try_into().expect("it has eight bytes")),
            None => last_word(&bytes[at..]),
        };
        match stops(word) & TOPS {
            0 => at += 8,
            found => return at + found.trailing_zeros() as usize / 8,
        }
    }
}

/// Fewer than eight bytes, filled up with zeros. Out of line, it leaves the loops above their registers.
#[cold]
fn last_word(rest: &[u8]) -> u64 {
    rest.iter()
        .rfold(0, |word, &byte| word << 8 | u64::from(byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_byte_at_each_place_stops_as_a_plain_loop_would() {
        for (byte, place) in (0..=u8::MAX).flat_map(|byte| (0..19).map(move |place| (byte, place)))
        {
            let mut bytes = [b'7'; 19];
            bytes[place] = byte;
            let end = |stops| if stops { place } else { bytes.len() };
            assert_eq!(
                ordinary_end(&bytes, 0),
                end(matches!(byte, ..0x20 | b'"' | b'\\'))
            );
            assert_eq!(digits_end(&bytes, 0), end(!byte.is_ascii_digit()));
        }
    }

    #[test]
    fn only_simple_members_are_plain() {
        for plain in [
            r#""a":"b","#,
            r#""é":null}"#,
            r#""":0,"#,
            r#""a":999999999999999}"#,
        ] {
            assert_eq!(
                plain_member(plain.as_bytes(), 0),
                plain.find(':').map(|at| (at + 1, plain.len() - 1))
            );
        }
        for other in [
            r#""1":0,"#,
            r#""a":01,"#,
            r#""a":1.5,"#,
            r#""a":"\n","#,
            r#""a":1000000000000000,"#,
        ] {
            assert_eq!(plain_member(other.as_bytes(), 0), None, "{other}");
        }
    }
}
