//! Covers a staircase with 4 × 4 tiles, and packs them into groups that each fit one workgroup.
//!
//! A staircase is thin along both its edges, so a workgroup that took a square of it would mostly sum
//! padding. A group is instead any tiles that need few enough quads of heads and tails between them.

use super::queue::THREADS;
use crate::kernels::moments::Head;

/// Quads of heads that are swept together. A square of tiles needs the fewest quads for its sums.
const BAND: usize = THREADS.isqrt();

/// Four adjacent heads or values, by the first of them. Those past the end are padding.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Quad {
    Heads(usize),
    Tails(usize),
}

#[derive(Debug, Default)]
pub(super) struct Group {
    pub quads: Vec<Quad>,
    /// Each thread's heads and tails, by their places in `quads`.
    pub tiles: Vec<[usize; 2]>,
}

impl Group {
    /// Takes a tile, unless that needs more threads than there are, or more than `most` quads.
    fn take(&mut self, tile: [Quad; 2], most: usize) -> bool {
        let found = tile.map(|quad| self.quads.iter().position(|&known| known == quad));
        if self.tiles.len() == THREADS || self.quads.len() + found.iter().filter(|at| at.is_none()).count() > most {
            return false;
        }
        self.tiles.push([0, 1].map(|side| {
            found[side].unwrap_or_else(|| {
                self.quads.push(tile[side]);
                self.quads.len() - 1
            })
        }));
        true
    }

    /// For each sum that the staircase wants: its place among the group's, and among the moments.
    pub fn sums<'a>(&'a self, heads: &'a [Head], values: usize) -> impl Iterator<Item = (usize, usize)> + 'a {
        self.tiles.iter().enumerate().flat_map(move |(thread, tile)| {
            let [first_head, first_tail] = tile.map(|at| match self.quads[at] {
                Quad::Heads(first) | Quad::Tails(first) => first,
            });
            heads[first_head..].iter().take(4).enumerate().flat_map(move |(i, head)| {
                (first_tail.max(head.first)..values.min(first_tail + 4))
                    .map(move |tail| (4 * (i * THREADS + thread) + tail - first_tail, head.sums + tail - head.first))
            })
        })
    }
}

/// `heads` is sorted by first tail, and a group may have `most` quads.
pub(super) fn cover(heads: &[Head], values: usize, most: usize) -> Vec<Group> {
    let mut groups: Vec<Group> = Vec::new();
    for band in (0..heads.len()).step_by(4 * BAND) {
        for tail in (heads[band].first..values).step_by(4) {
            let band = (band..heads.len().min(band + 4 * BAND)).step_by(4);
            for head in band.take_while(|&head| heads[head].first < tail + 4) {
                let tile = [Quad::Heads(head), Quad::Tails(tail)];
                if !groups.last_mut().is_some_and(|group| group.take(tile, most)) {
                    groups.push(Group { quads: tile.into(), tiles: vec![[0, 1]] });
                }
            }
        }
    }
    groups
}
