//! Sets of hosts that Consul can read with one operation. Ids are in their escaped form here.

/// Up to this many hosts are read by name, since a prefix may take in any number of others.
const MAX_BY_NAME: usize = 256;
/// Up to this many are read by name too, if their prefixes turn out too wide.
const MAX_SCATTERED: usize = 2048;
/// A prefix is too wide if it holds more than this many keys for each one that is wanted. A key that is read by
/// name takes about as long as that many under a prefix.
const MAX_KEYS_PER_WANTED: usize = 3;
/// Otherwise they are covered by this many prefixes at most.
const MAX_PREFIXES: usize = 120;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Span {
    Host(String),
    /// Every host whose id starts with `text`. `hosts` of them are known to be wanted.
    Prefix {
        text: String,
        hosts: usize,
    },
}

impl Span {
    /// The id, or the prefix.
    pub fn text(&self) -> &str {
        match self {
            Self::Host(text) | Self::Prefix { text, .. } => text,
        }
    }

    pub fn takes_in(&self, id: &str) -> bool {
        match self {
            Self::Host(own) => own == id,
            Self::Prefix { text, .. } => id.starts_with(text),
        }
    }

    pub fn hosts(&self) -> usize {
        match self {
            Self::Host(_) => 1,
            Self::Prefix { hosts, .. } => *hosts,
        }
    }
}

/// Spans that take in all of the sorted `ids`, and do not overlap.
///
/// Hosts that match one target tend to be named alike, so the prefixes seldom take in many others. At
/// worst they take in the fleet, which is what one plain prefix read does.
pub fn cover(ids: &[&str]) -> Vec<Span> {
    let mut shared: Vec<_> = ids.windows(2).map(|pair| common_prefix(pair[0], pair[1]).len()).collect();
    // Neighbours go into one span if they share this many characters.
    let depth =
        if ids.len() <= MAX_BY_NAME { usize::MAX } else { *shared.select_nth_unstable(MAX_PREFIXES - 1).1 };
    let groups = ids.chunk_by(|left, right| common_prefix(left, right).len() >= depth);
    let spans = groups.map(|group| match group {
        [first, .., last] => Span::Prefix { text: common_prefix(first, last).to_owned(), hosts: group.len() },
        _ => Span::Host(group.concat()),
    });
    spans.collect()
}

/// Those of the sorted `ids` that lie from the first of the sorted `spans` to the last.
pub fn ids_within<'a>(spans: &[Span], ids: &'a [&'a str]) -> &'a [&'a str] {
    let (Some(first), Some(last)) = (spans.first(), spans.last()) else { return &[] };
    let ids = &ids[ids.partition_point(|id| *id < first.text())..];
    &ids[..ids.partition_point(|id| *id < last.text() || last.takes_in(id))]
}

pub fn by_name(ids: &[&str]) -> Vec<Span> {
    ids.iter().map(|id| Span::Host((*id).to_owned())).collect()
}

/// A prefix of middling size, if the hosts are few enough to be read by name instead.
pub fn sample(spans: &[Span]) -> Option<&Span> {
    let mut prefixes: Vec<_> = spans.iter().filter(|span| span.hosts() > 1).collect();
    prefixes.sort_by_key(|span| span.hosts());
    let has_choice = spans.iter().map(Span::hosts).sum::<usize>() <= MAX_SCATTERED;
    prefixes.get(prefixes.len() / 2).copied().filter(|_| has_choice)
}

/// Whether a prefix that holds this many keys takes in too many other hosts.
pub fn is_too_wide(sample: &Span, keys: usize) -> bool {
    keys > MAX_KEYS_PER_WANTED * sample.hosts()
}

/// Looks ids up in a sorted list. Consul sends keys sorted too, so each is most likely the next one, and a search
/// for each would take a tenth of a large query's time.
pub struct SortedIds<'a> {
    ids: &'a [&'a str],
    next: usize,
}

impl<'a> SortedIds<'a> {
    pub fn new(ids: &'a [&'a str]) -> Self {
        Self { ids, next: 0 }
    }

    pub fn position(&mut self, id: &str) -> Option<usize> {
        let is_next = self.ids.get(self.next) == Some(&id);
        let position = if is_next { self.next } else { self.ids.binary_search(&id).ok()? };
        self.next = position + 1;
        Some(position)
    }
}

pub fn common_prefix<'a>(left: &'a str, right: &str) -> &'a str {
    let length = left.bytes().zip(right.bytes()).take_while(|(a, b)| a == b).count();
    &left[..left.floor_char_boundary(length)]
}

/// What all of these start with.
pub fn common_prefix_of<'a>(texts: impl IntoIterator<Item = &'a str>) -> &'a str {
    texts.into_iter().reduce(common_prefix).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spans(mut ids: Vec<String>) -> Vec<Span> {
        ids.sort();
        let spans = cover(&ids.iter().map(String::as_str).collect::<Vec<_>>());
        for id in &ids {
            assert_eq!(spans.iter().filter(|span| span.takes_in(id)).count(), 1, "{id}");
        }
        spans
    }

    #[test]
    fn ids_are_found_in_any_order() {
        let mut ids = SortedIds::new(&["a", "b", "d"]);
        let found = ["a", "b", "c", "d", "e", "b", "b", "a"].map(|id| ids.position(id));
        assert_eq!(found, [Some(0), Some(1), None, Some(2), None, Some(1), Some(1), Some(0)]);
    }

    #[test]
    fn a_few_hosts_are_read_by_name() {
        assert_eq!(
            spans(vec!["web1".into(), "web10".into()]),
            [Span::Host("web1".into()), Span::Host("web10".into())]
        );
    }

    #[test]
    fn many_are_read_by_the_prefixes_that_they_share() {
        let found = spans((0..4000).map(|n| format!("{}{n}", ["web", "db"][n % 2])).collect());
        assert!(found.len() <= MAX_PREFIXES);
        assert!(found.iter().all(|span| span.text().starts_with("web") || span.text().starts_with("db")));
    }

    #[test]
    fn ids_with_nothing_in_common_still_take_few_spans() {
        let mut rng = fastrand::Rng::with_seed(1);
        assert!(spans((0..4000).map(|_| format!("{:x}", rng.u64(..))).collect()).len() <= MAX_PREFIXES);
    }
}
