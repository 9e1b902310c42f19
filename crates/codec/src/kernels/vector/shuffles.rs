//! Byte shuffles that move refills between a stream and eight lanes.

/// A shuffle for each set of lanes. A byte of `0x80` in it gives a zero.
#[repr(align(16))]
pub(super) struct Shuffles(pub [[u8; 16]; 256]);

/// Deals consecutive refills to the lanes in the set.
pub(super) static DEAL: Shuffles = shuffles(true);

/// Collects the lanes that are not in the set at the end of the 16 bytes.
pub(super) static COLLECT: Shuffles = shuffles(false);

const fn shuffles(deal: bool) -> Shuffles {
    let mut all = [[0x80; 16]; 256];
    let mut entry = 0;
    while entry < 256 * 16 {
        let (set, lane, byte): (usize, usize, usize) = (entry / 16, entry / 2 % 8, entry % 2);
        let moved = if deal { set } else { set ^ 255 };
        if moved >> lane & 1 == 1 {
            let earlier = (moved & ((1 << lane) - 1)).count_ones() as usize;
            if deal {
                all[set][2 * lane + byte] = (2 * earlier + byte) as u8;
            } else {
                let place = set.count_ones() as usize + earlier;
                all[set][2 * place + byte] = (2 * lane + byte) as u8;
            }
        }
        entry += 1;
    }
    Shuffles(all)
}
