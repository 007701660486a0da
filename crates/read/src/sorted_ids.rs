//! Looks ids up in a sorted list. Consul sends keys sorted too, so each is most likely the next one.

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_found_in_any_order() {
        let mut ids = SortedIds::new(&["a", "b", "d"]);
        let found = ["a", "b", "c", "d", "e", "b", "b", "a"].map(|id| ids.position(id));
        assert_eq!(found, [Some(0), Some(1), None, Some(2), None, Some(1), Some(1), Some(0)]);
    }
}
