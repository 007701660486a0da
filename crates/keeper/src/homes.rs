//! In which datacenter an id that an operator names has its host. No I/O.
//!
//! Two datacenters may each have a host of one id. So the nearest that knows the id has it, unless the same
//! machine now runs elsewhere.

use std::collections::BTreeMap;

/// What one datacenter knows of an id. The mark of an eviction leaves an empty one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Trace {
    pub is_live: bool,
    /// From its manifest.
    pub machine: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Home<'a> {
    /// Also for an id that no datacenter knows.
    Nearest,
    Other(&'a str),
    /// The nearest has only what the host left behind.
    MovedTo(&'a str),
    /// Any of these could be meant.
    Unclear(Vec<&'a str>),
}

impl<'a> Home<'a> {
    /// `others` has the datacenters that know the id.
    pub fn of(nearest: Option<&Trace>, others: &BTreeMap<&'a str, &Trace>) -> Self {
        let live = others.iter().filter(|(_, trace)| trace.is_live);
        if let Some(nearest) = nearest {
            let machine = nearest.machine.as_ref().filter(|machine| !nearest.is_live && !machine.is_empty());
            let mut moved = live.filter(|(_, trace)| machine.is_some() && trace.machine.as_ref() == machine);
            return moved.next().map_or(Self::Nearest, |(name, _)| Self::MovedTo(name));
        }
        let live: Vec<_> = live.map(|(name, _)| *name).collect();
        let names = if live.is_empty() { others.keys().copied().collect() } else { live };
        match names[..] {
            [] => Self::Nearest,
            [only] => Self::Other(only),
            _ => Self::Unclear(names),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearest_has_an_id_that_it_knows_unless_its_machine_has_moved() {
        let trace = |is_live, machine: &str| Trace { is_live, machine: Some(machine.into()) };
        let (live, down, namesake) = (trace(true, "a"), trace(false, "a"), trace(true, "b"));
        let evicted = Trace::default();
        for (nearest, others, home) in [
            (None, vec![], Home::Nearest),
            (None, vec![("b", &down)], Home::Other("b")),
            (None, vec![("b", &down), ("c", &live)], Home::Other("c")),
            (None, vec![("b", &namesake), ("c", &live)], Home::Unclear(vec!["b", "c"])),
            (Some(&live), vec![("b", &live)], Home::Nearest),
            (Some(&down), vec![("b", &namesake)], Home::Nearest),
            (Some(&evicted), vec![("b", &namesake)], Home::Nearest),
            (Some(&down), vec![("b", &live)], Home::MovedTo("b")),
        ] {
            assert_eq!(Home::of(nearest, &others.into_iter().collect()), home);
        }
    }
}
