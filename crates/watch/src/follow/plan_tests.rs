use super::*;

/// A `*` ends a prefix. The names are under `mine/`.
fn read(name: &str) -> Read {
    name.strip_suffix('*')
        .map_or(Read::Key(format!("mine/{name}")), |prefix| Read::Tree(format!("mine/{prefix}")))
}

fn touched(reads: &str, keys: &str) -> Touched {
    let reads: Vec<_> = reads.split_whitespace().map(read).collect();
    let outermost = reads.iter().filter(|own| !reads.iter().any(|other| other != *own && other.covers(own)));
    let count = |own: &Read| keys.split_whitespace().filter(|key| own.finds(read(key).text())).count();
    outermost.map(|own| (own.clone(), count(own))).collect()
}

/// The exact waits, and the prefix that each check waits on.
fn waits(reads: &str, keys: &str) -> (Vec<Read>, Vec<String>) {
    let (mut exact, mut nearby) = (Vec::new(), Vec::new());
    for wait in plan(&touched(reads, keys), &Prefix::default(), 5) {
        match wait {
            Wait::Exact(read) => exact.push(read),
            Wait::Check(check) => nearby.extend(check.wait_on),
        }
    }
    (exact, nearby)
}

#[test]
fn one_host_is_one_key_and_what_is_absent_is_checked() {
    let planned = waits("data/f/web1 restricted/f/web1*", "data/f/web1");
    assert_eq!(planned, (vec![read("data/f/web1")], vec!["mine/restricted/f/web1,".into()]));
    let planned = waits("index/role/db/* index/role/==/* unindexed/*", "");
    assert_eq!(planned, (vec![], vec!["mine/index/role/db/,".into(), "mine/,".into()]));
}

#[test]
fn a_folder_that_is_read_in_pieces_is_one_wait() {
    let planned = waits("data/f/a* data/f/b* data/f/c* data/f/d*", "data/f/a1");
    assert_eq!(planned, (vec![read("data/f/*")], vec![]));
    let planned = waits("data/f/web1 data/f/web2 data/f/web3 data/f/web4", "data/f/web2");
    assert_eq!(planned, (vec![read("data/f/web*")], vec![]));
}

#[test]
fn many_functions_wait_on_their_parent() {
    let names = |end| ('a'..='z').map(|name| format!("data/{name}/{end} ")).collect::<String>();
    assert_eq!(waits(&names("*"), &names("web1")), (vec![read("data/*")], vec![]));
}

#[test]
fn any_reads_are_covered_within_the_connections_and_never_by_the_whole_mine() {
    let folders = [
        "data/f/",
        "data/f6/",
        "data/g/",
        "grains/",
        "hosts/",
        "index/a/b/",
        "index/a/==/",
        "copies/a/",
        "down/",
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    for case in 0..2000 {
        let mut names = |ends: &[&str]| {
            let name = |rng: &mut fastrand::Rng| {
                format!("{}{} ", rng.choice(folders).unwrap(), rng.choice(ends).unwrap())
            };
            (0..rng.usize(..30)).map(|_| name(&mut rng)).collect::<String>()
        };
        let (reads, keys) =
            (names(&["*", "w*", "w1", "w1*", "w10", "w2", "d1", "d2"]), names(&["w1", "w10", "d1"]));
        let touched = touched(&reads, &keys);
        let connections = case % 6;
        let (mut covering, mut held) = (Vec::new(), 0);
        for wait in plan(&touched, &Prefix::default(), connections) {
            match wait {
                Wait::Exact(wait) => {
                    let has_keys = keys.split_whitespace().any(|key| wait.finds(read(key).text()));
                    assert!(has_keys && wait.text().matches('/').count() > 1, "{wait:?}");
                    covering.push(wait);
                    held += 1;
                }
                Wait::Check(check) => {
                    held += check.wait_on.iter().count();
                    covering.extend(check.reads);
                }
            }
        }
        assert!(held <= connections, "{touched:?}");
        assert!(
            touched.keys().all(|read| covering.iter().any(|own| own == read || own.covers(read))),
            "{touched:?}"
        );
    }
}
