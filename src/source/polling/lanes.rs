use std::ops::{BitAnd, BitOr, BitOrAssign, Sub, SubAssign};

use crate::postgres::LANES;

/// A set of lanes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lanes(pub u16);

impl Lanes {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self(u16::MAX >> (16 - LANES));

    pub fn is_empty(self) -> bool {
        self == Self::NONE
    }

    pub fn contains(self, lane: i32) -> bool {
        self.0 & (1 << lane) != 0
    }

    /// Its lanes, going round from `first`.
    pub fn from(self, first: i32) -> Vec<i32> {
        (first..first + LANES as i32).map(|lane| lane % LANES as i32).filter(|&lane| self.contains(lane)).collect()
    }
}

impl FromIterator<i32> for Lanes {
    fn from_iter<I: IntoIterator<Item = i32>>(lanes: I) -> Self {
        Self(lanes.into_iter().fold(0, |set, lane| set | (1 << lane)))
    }
}

impl BitOr for Lanes {
    type Output = Self;
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for Lanes {
    type Output = Self;
    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for Lanes {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl BitOrAssign for Lanes {
    fn bitor_assign(&mut self, other: Self) {
        *self = *self | other;
    }
}

impl SubAssign for Lanes {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}
