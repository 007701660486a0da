//! Time limits, caps and clean-up. The end-to-end tests compare the values themselves with Salt's.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use nix::sys::stat::Mode;
use serde_json::json;

use super::*;

const PATIENT: Duration = Duration::from_secs(20);
const BRIEF: Duration = Duration::from_millis(20);

fn context(program: &Path) -> Context {
    Context { salt: SaltCall { program: program.into(), ..SaltCall::default() }, ..Context::default() }
}

fn call(function: &str, kwargs: Value) -> Call {
    Call { kwargs: kwargs.as_object().unwrap().clone(), ..Call::new(function) }
}

async fn without_salt(function: &str, kwargs: Value, limit: Duration) -> Result<Value, Error> {
    run(&call(function, kwargs), &context(Path::new("/nonexistent/salt-call")), limit).await
}

async fn until<T>(mut condition: impl FnMut() -> Option<T>) -> T {
    let poll = async {
        loop {
            match condition() {
                Some(found) => return found,
                None => tokio::time::sleep(Duration::from_millis(5)).await,
            }
        }
    };
    tokio::time::timeout(PATIENT, poll).await.unwrap()
}

#[tokio::test]
async fn dropping_a_call_kills_its_grandchildren() {
    let folder = tempfile::tempdir().unwrap();
    let kwargs = json!({"cmd": "sleep 60 & echo $! > pid", "cwd": folder.path()});
    let task = tokio::spawn(without_salt("cmd.run", kwargs, PATIENT));
    let pid: u32 =
        until(|| std::fs::read_to_string(folder.path().join("pid")).ok()?.trim().parse().ok()).await;
    let alive =
        || std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z"));
    assert!(alive());
    task.abort();
    until(|| (!alive()).then_some(())).await;
}

#[tokio::test]
async fn a_slow_command_times_out() {
    assert_eq!(without_salt("cmd.run", json!({"cmd": "sleep 60"}), BRIEF).await, Err(Error::TimedOut(BRIEF)));
    let own_limit = json!({"cmd": "sleep 60", "timeout": 0.02});
    assert_eq!(without_salt("cmd.run", own_limit, PATIENT).await, Err(Error::TimedOut(BRIEF)));
}

#[tokio::test]
async fn a_stuck_call_holds_one_thread_and_recovers() {
    let (release, stuck) = std::sync::mpsc::channel::<()>();
    let (stuck, started) = (Arc::new(std::sync::Mutex::new(stuck)), Call::new("stuck"));
    for _ in 0..5 {
        let stuck = stuck.clone();
        let work = blocking::run(&started, move || Ok(stuck.lock().unwrap().recv()));
        assert!(tokio::time::timeout(BRIEF, work).await.is_err());
    }
    assert_eq!(Arc::strong_count(&stuck), 2);
    drop(release);
    assert_eq!(blocking::run(&started, || Ok(7)).await, Ok(7));
}

#[tokio::test]
async fn a_file_that_never_opens_blocks_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let fifo = folder.path().join("fifo");
    nix::unistd::mkfifo(&fifo, Mode::S_IRWXU).unwrap();
    assert_eq!(without_salt("file.read", json!({"path": fifo}), BRIEF).await, Err(Error::TimedOut(BRIEF)));
    std::fs::write(folder.path().join("plain"), "text").unwrap();
    let other = without_salt("file.read", json!({"path": folder.path().join("plain")}), PATIENT).await;
    assert_eq!(other, Ok("text".into()));
}

#[tokio::test]
async fn sanitized_grains_are_the_public_ones_and_need_no_salt() {
    let grains =
        json!({"id": "web1", "host": "web1", "domain": "a.b", "serialnumber": "1234567", "role": "web"});
    let context = Context { grains: grains.as_object().unwrap().clone(), ..Context::default() };
    let found = run_native(&call("grains.items", json!({"sanitize": true})), &context, PATIENT).await;
    let expected = json!({
        "id": "MINION.DOMAINNAME", "host": "MINION", "domain": "DOMAINNAME", "serialnumber": "12345XX", "role": "web"
    });
    assert_eq!(found, Ok(expected));
}

#[tokio::test]
async fn the_size_limit_is_exact() {
    let print = |bytes| json!({"cmd": format!("head -c {bytes} /dev/zero | tr '\\0' x")});
    let largest = without_salt("cmd.run", print(MAX_VALUE_BYTES - 2), PATIENT).await.unwrap();
    assert_eq!(largest.to_string().len(), MAX_VALUE_BYTES);
    let over = without_salt("cmd.run", print(MAX_VALUE_BYTES - 1), PATIENT).await;
    assert_eq!(over, Err(Error::TooLarge(MAX_VALUE_BYTES as u64 + 1)));
}

#[tokio::test]
async fn bad_arguments_are_named() {
    for (function, kwargs, cause) in [
        ("network.ip_addrs", json!({"cdir": "10.0.0.0/8"}), "has no argument `cdir`; it takes interface,"),
        ("network.ip_addrs", json!({"cidr": "10.0.0.1/8"}), "write 10.0.0.0/8"),
        ("network.ip_addrs", json!({"type": "privat"}), "public or private"),
        ("network.interface_ip", json!({"iface": "nope0"}), "no interface nope0"),
        ("grains.get", json!({}), "`key` of grains.get is missing"),
        ("cmd.run", json!({"cmd": "echo no; exit 3"}), "exited with code 3: no"),
        ("cmd.run", json!({"cmd": "pwd", "cwd": "tmp"}), "not the absolute path"),
        ("cmd.run", json!({"cmd": "id", "runas": "nobody"}), "cmd.run with `runas` is not native"),
        ("file.read", json!({"path": "sdb://env/FILE"}), "only the minion can resolve an sdb address"),
        ("pkg.version", json!({}), "pkg.version is not native, and salt-call was not found"),
    ] {
        let error = without_salt(function, kwargs, PATIENT).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn salt_call_is_local_until_the_masters_key_is_cached() {
    let folder = tempfile::tempdir().unwrap();
    let (script, key) = (folder.path().join("salt-call"), folder.path().join("minion_master.pub"));
    // A child writes the script: one that this process had open for writing could be "busy" to a parallel test.
    let text = r#"#!/bin/sh
echo noise; echo "{\"local\": \"$*\"}""#;
    let write = json!({"cmd": "cat > salt-call", "cwd": folder.path(), "stdin": text});
    without_salt("cmd.run", write, PATIENT).await.unwrap();
    std::fs::set_permissions(&script, PermissionsExt::from_mode(0o700)).unwrap();
    let mut context = context(&script);
    context.salt.master_key = Some(key.clone());
    let is_local = async || {
        run(&Call::new("test.version"), &context, PATIENT)
            .await
            .unwrap()
            .as_str()
            .unwrap()
            .contains("--local")
    };
    assert!(is_local().await);
    std::fs::write(&key, "").unwrap();
    assert!(!is_local().await);
}
