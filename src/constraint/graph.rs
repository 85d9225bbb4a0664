//! Joins the pieces into the smallest graph in which a token leads one way: a trie whose equal subtrees are shared.

use std::collections::HashMap;

use anyhow::{Result, ensure};

use super::pieces::{Pieces, Place};

/// The places looked at in all. It is about one for each token of each piece, unless many pieces overlap.
const MAX_VISITS: usize = 32 << 20;

/// A point in the trie: all that matters of the tokens written so far. An edge always leads to a lower id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(u32);

impl NodeId {
    /// Below the trie's node count.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Edge {
    pub token: u32,
    pub to: NodeId,
}

/// Node `n` has the edges `edges[starts[n]..starts[n + 1]]`. The root comes last.
pub struct Graph {
    edges: Vec<Edge>,
    starts: Vec<u32>,
}

/// A node whose children are being built.
struct OpenNode {
    /// The token that leads to it.
    token: u32,
    /// Every place that the tokens so far may have reached.
    places: Vec<Place>,
    /// The steps from those places that have no edge yet, by falling token id.
    steps: Vec<(u32, Place)>,
    edges: Vec<Edge>,
}

impl Graph {
    /// The subset construction, depth first. A node is closed after its children, when an equal one can be recognised.
    pub fn new(pieces: &Pieces) -> Result<Self> {
        let mut graph = Self { edges: Vec::new(), starts: vec![0] };
        let mut node_with_edges: HashMap<Vec<Edge>, NodeId> = HashMap::new();
        let mut node_at_places: HashMap<Vec<Place>, NodeId> = HashMap::new();
        let mut visits = 0;
        let mut path = vec![OpenNode::new(0, vec![Pieces::START], pieces, &mut visits)?];
        while let Some(mut node) = path.pop() {
            if let Some((token, places)) = node.take_lowest_token() {
                let known = node_at_places.get(&places).map(|&to| Edge { token, to });
                node.edges.extend(known);
                path.push(node);
                if known.is_none() {
                    path.push(OpenNode::new(token, places, pieces, &mut visits)?);
                }
                continue;
            }
            let to = *node_with_edges.entry(node.edges).or_insert_with_key(|edges| graph.push(edges));
            // Paths meet only at junctions.
            if node.places.iter().any(|place| matches!(place, Place::Junction(_))) {
                node_at_places.insert(node.places, to);
            }
            if let Some(parent) = path.last_mut() {
                parent.edges.push(Edge { token: node.token, to });
            }
        }
        Ok(graph)
    }

    fn push(&mut self, edges: &[Edge]) -> NodeId {
        self.edges.extend(edges);
        self.starts.push(self.edges.len() as u32);
        self.root()
    }

    pub fn root(&self) -> NodeId {
        NodeId(self.starts.len() as u32 - 2)
    }

    /// Children before their parents.
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = NodeId> + use<> {
        (0..self.starts.len() as u32 - 1).map(NodeId)
    }

    pub fn edges(&self, node: NodeId) -> &[Edge] {
        &self.edges[self.starts[node.index()] as usize..self.starts[node.index() + 1] as usize]
    }

    /// The root's value, where the end has `at_end` and any other node combines a `step` from each child's value.
    pub fn fold_up<T: Copy>(&self, at_end: T, combine: impl Fn(T, T) -> T, step: impl Fn(T) -> T) -> T {
        let mut values: Vec<T> = Vec::new();
        for node in self.nodes() {
            let children = self.edges(node).iter().map(|edge| step(values[edge.to.index()]));
            values.push(children.reduce(&combine).unwrap_or(at_end));
        }
        values[self.root().index()]
    }
}

impl OpenNode {
    fn new(token: u32, places: Vec<Place>, pieces: &Pieces, visits: &mut usize) -> Result<Self> {
        let (mut steps, mut unvisited) = (Vec::new(), places.clone());
        while let Some(place) = unvisited.pop() {
            *visits += 1;
            ensure!(
                *visits <= MAX_VISITS,
                "the trie takes more than {MAX_VISITS} steps to build; put a letter or digit in every field's name"
            );
            match place {
                Place::Step(index) => steps.push(pieces.steps[index as usize]),
                Place::Junction(index) => unvisited.extend(&pieces.junctions[index as usize]),
            }
        }
        steps.sort_unstable_by(|a, b| b.cmp(a));
        steps.dedup();
        Ok(Self { token, places, steps, edges: Vec::new() })
    }

    /// Removes the steps of the lowest token that is left, and returns it with the places that they lead to.
    fn take_lowest_token(&mut self) -> Option<(u32, Vec<Place>)> {
        let &(lowest, _) = self.steps.last()?;
        let first = self.steps.partition_point(|&(token, _)| token > lowest);
        Some((lowest, self.steps.drain(first..).map(|(_, place)| place).collect()))
    }
}
