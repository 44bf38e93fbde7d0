//! Nobody gains access through `-o`, where POSIX ACLs are in use.
#![cfg(target_os = "linux")]

use std::os::unix::fs::MetadataExt;

use rustix::fs::{XattrFlags, getxattr, setxattr};

use crate::folder::Folder;

const ACCESS: &str = "system.posix_acl_access";
const DEFAULT: &str = "system.posix_acl_default";

/// In the kernel's form: the owner and user 12345 may read and write, and the group and others may not.
fn shared_with_one_user() -> Vec<u8> {
    let entries: [(u16, u16, u32); 5] = [(1, 6, !0), (2, 6, 12345), (4, 0, !0), (16, 6, !0), (32, 0, !0)];
    let entries = entries
        .map(|(tag, rights, id)| [&tag.to_le_bytes()[..], &rights.to_le_bytes(), &id.to_le_bytes()].concat());
    [2u32.to_le_bytes().into(), entries.concat()].concat()
}

fn share(folder: &Folder, name: &str, kind: &str) {
    setxattr(folder.path(name), kind, &shared_with_one_user(), XattrFlags::empty())
        .expect("the temporary folder's file system has ACLs");
}

fn access(folder: &Folder, name: &str) -> (u32, Option<Vec<u8>>) {
    let mut list = [0; 256];
    let length = getxattr(folder.path(name), ACCESS, &mut list).ok();
    (folder.path(name).metadata().unwrap().mode() & 0o7777, length.map(|length| list[..length].into()))
}

#[test]
fn a_replaced_file_keeps_its_acl() {
    let folder = Folder::pair("id\n1\n", "id\n1\n");
    folder.write("o.csv", "old");
    share(&folder, "o.csv", ACCESS);
    folder.join("--on id -o o.csv");
    assert_eq!(
        (folder.read("o.csv").as_str(), access(&folder, "o.csv")),
        ("id\n1\n", (0o660, Some(shared_with_one_user())))
    );
}

#[test]
fn a_default_acl_applies_to_new_files_and_not_to_replaced_ones() {
    let folder = Folder::pair("id\n1\n", "id\n1\n");
    folder.ok("touch old.csv; chmod 640 old.csv");
    share(&folder, ".", DEFAULT);
    folder.ok(
        "umask 022; touch plain.csv; for o in old new; do keyweld join l.csv r.csv --on id -o $o.csv; done",
    );
    assert_eq!(access(&folder, "old.csv"), (0o640, None));
    assert_eq!(access(&folder, "new.csv"), access(&folder, "plain.csv"));
    assert_eq!(access(&folder, "new.csv").0, 0o660);
}
