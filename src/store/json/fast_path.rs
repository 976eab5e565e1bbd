//! Fast paths of the scanner, which look at sixteen bytes at a time.

use wide::u8x16;

const LANES: usize = 16;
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
    first_stop(bytes, start, |block| {
        // Flipping one bit moves the quote next to the control characters.
        let is_quote_or_control = (block ^ u8x16::splat(2)).simd_le(u8x16::splat(0x20));
        (is_quote_or_control | block.simd_eq(u8x16::splat(b'\\'))).to_bitmask()
    })
}

/// The first byte that is not a digit from `start` on, or else the end.
#[inline(always)]
pub(super) fn digits_end(bytes: &[u8], start: usize) -> usize {
    first_stop(bytes, start, |block| {
        let values = block ^ u8x16::splat(b'0');
        values.simd_ge(u8x16::splat(10)).to_bitmask()
    })
}

/// `stops` gives a bit for each byte to stop at, the first byte's lowest.
#[inline(always)]
fn first_stop(bytes: &[u8], mut at: usize, stops: impl Fn(u8x16) -> u32) -> usize {
    loop {
        let found = match bytes[at..].first_chunk::<LANES>() {
            Some(block) => stops(u8x16::new(*block)),
            None => {
                let rest_len = bytes.len() - at;
                // The last block overlaps bytes that were passed already. The end itself is a stop.
                let in_last = stops(u8x16::new(last_block(bytes))) | 1 << LANES;
                in_last >> (LANES - rest_len)
            }
        };
        if found != 0 {
            return at + found.trailing_zeros() as usize;
        }
        at += LANES;
    }
}

/// The last sixteen bytes, after zeros if there are fewer.
#[inline(always)]
fn last_block(bytes: &[u8]) -> [u8; LANES] {
    bytes.last_chunk().copied().unwrap_or_else(|| {
        let mut block = [0; LANES];
        block[LANES - bytes.len()..].copy_from_slice(bytes);
        block
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_byte_at_each_place_stops_as_a_plain_loop_would() {
        for (len, byte) in [1, 15, 16, 17, 35]
            .into_iter()
            .flat_map(|len| (0..=u8::MAX).map(move |byte| (len, byte)))
        {
            for (place, start) in
                (0..len).flat_map(|place| (0..=len).map(move |start| (place, start)))
            {
                let mut bytes = vec![b'7'; len];
                bytes[place] = byte;
                let end = |stops| if stops && start <= place { place } else { len };
                assert_eq!(
                    ordinary_end(&bytes, start),
                    end(matches!(byte, ..0x20 | b'"' | b'\\'))
                );
                assert_eq!(digits_end(&bytes, start), end(!byte.is_ascii_digit()));
            }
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
