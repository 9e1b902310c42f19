//! The numbers by which the kernel knows nodes. A node is kept only while the kernel knows it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use fuser::INodeNo;
use parking_lot::Mutex;

use crate::node::Node;

#[derive(Default)]
pub(crate) struct Inodes {
    hasher: RandomState,
    known: Mutex<HashMap<INodeNo, Known>>,
}

struct Known {
    node: Arc<Node>,
    parent: INodeNo,
    lookups: u64,
}

impl Inodes {
    /// The inode number is a hash. So a node gets the same number after the kernel forgets it, and
    /// a listing takes no memory.
    pub fn number_of(&self, parent: INodeNo, node: &Node) -> INodeNo {
        INodeNo(self.hasher.hash_one((parent, node)).max(INodeNo::ROOT.0 + 1))
    }

    /// Counts one lookup. `None` if another node has the same number, since its bytes must not be
    /// served for this one.
    pub fn remember(&self, parent: INodeNo, node: &Node) -> Option<INodeNo> {
        let (number, mut known) = (self.number_of(parent, node), self.known.lock());
        let new = || Known { node: Arc::new(node.clone()), parent, lookups: 0 };
        let known = known.entry(number).or_insert_with(new);
        (*known.node == *node).then(|| known.lookups += 1).map(|()| number)
    }

    pub fn forget(&self, number: INodeNo, lookups: u64) {
        if let Entry::Occupied(mut known) = self.known.lock().entry(number) {
            known.get_mut().lookups = known.get().lookups.saturating_sub(lookups);
            if known.get().lookups == 0 {
                known.remove();
            }
        }
    }

    pub fn node(&self, number: INodeNo) -> Option<Arc<Node>> {
        match number == INodeNo::ROOT {
            true => Some(Arc::new(Node::Root)),
            false => self.known.lock().get(&number).map(|known| known.node.clone()),
        }
    }

    pub fn parent(&self, number: INodeNo) -> INodeNo {
        self.known.lock().get(&number).map_or(INodeNo::ROOT, |known| known.parent)
    }
}
