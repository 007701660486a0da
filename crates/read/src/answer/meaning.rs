//! What a key means to a query, by its folder.

use consul_mine_layout::index::Evidence;
use consul_mine_layout::{Column, LastingFolder};

use super::row::Bits;
use crate::plan::Plan;

#[derive(Clone, Copy)]
pub enum Meaning {
    Index(Bits),
    Unindexed,
    /// With the position of the function among the wanted ones.
    Value(usize),
    Restricted(usize),
    Record,
    Grains,
    Manifest,
    DownSince,
    Hint(Bits),
    Nothing,
}

impl Meaning {
    /// `folder` is a key without the host's id.
    pub fn of_folder(plan: &Plan, folder: &str) -> Self {
        let below = |lasting| folder.strip_prefix(&plan.prefix.lasting_folder(lasting));
        if let Some(fact) = below(LastingFolder::Hints) {
            return Self::Hint(weigh(plan, fact.strip_suffix('/').unwrap_or(fact)));
        }
        let lasting = [
            (LastingFolder::Manifests, Self::Manifest),
            (LastingFolder::Down, Self::DownSince),
            (LastingFolder::Unhinted, Self::Hint(Bits::ALL_IN_DOUBT)),
        ];
        if let Some((_, meaning)) = lasting.into_iter().find(|(own, _)| below(*own) == Some("")) {
            return meaning;
        }
        let column = folder.strip_prefix(&plan.prefix.root()).and_then(|own| own.strip_suffix('/'));
        column.and_then(Column::parse).map_or(Self::Nothing, |column| Self::of_column(plan, &column))
    }

    pub fn of_column(plan: &Plan, column: &Column) -> Self {
        let position = |name| plan.functions.iter().find(|own| own.name == name).map(|own| own.position);
        match column {
            Column::Hosts => Self::Record,
            Column::Grains => Self::Grains,
            Column::Unindexed => Self::Unindexed,
            Column::Settled | Column::Returned => Self::Nothing,
            Column::Data(name) => position(name).map_or(Self::Nothing, Self::Value),
            Column::Restricted(name) => position(name).map_or(Self::Nothing, Self::Restricted),
            Column::Index(fact) => Self::Index(weigh(plan, fact)),
        }
    }

    /// Whether such a key counts only while a session holds it.
    pub fn is_live(self) -> bool {
        !matches!(self, Self::Manifest | Self::DownSince | Self::Hint(_))
    }
}

/// A fact on which a pattern runs away leaves its hosts to be judged by their grains.
fn weigh(plan: &Plan, fact: &str) -> Bits {
    let mut bits = Bits::default();
    for (bit, (_, search)) in plan.searches.iter().enumerate() {
        match plan.runaways.limit(|| search.weigh(fact)) {
            Ok(Some(Evidence::Match)) => bits.matched |= 1 << bit,
            Ok(Some(Evidence::SeeGrains)) | Err(_) => bits.in_doubt |= 1 << bit,
            Ok(None) => {}
        }
    }
    bits
}
