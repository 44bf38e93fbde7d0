//! Passes a file's owner, group, mode and access control list to the file that replaces it.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};

const OWNER_RIGHTS: u32 = 0o700;

/// Where this user may not pass on the group, `new` gets fewer rights than `old`, so that nobody gains any.
pub fn copy(old: &File, new: &File) -> io::Result<()> {
    let metadata = old.metadata()?;
    let (owner, group, mode) = (Some(metadata.uid()), Some(metadata.gid()), metadata.mode() & 0o777);
    let has_group = fchown(new, owner, group).or_else(|_| fchown(new, None, group)).is_ok();
    acl::remove_inherited(new)?;
    let mode = match (acl::read(old)?, has_group) {
        // An ACL includes the mode.
        (Some(list), true) => return acl::write(new, &list),
        (Some(_), false) => mode & OWNER_RIGHTS,
        (None, true) => mode,
        (None, false) => for_another_group(mode),
    };
    new.set_permissions(Permissions::from_mode(mode))
}

/// A change of group moves users between "group" and "others", so both get only the rights that both had.
fn for_another_group(mode: u32) -> u32 {
    let shared = mode & (mode >> 3) & 0o007;
    (mode & OWNER_RIGHTS) | (shared << 3) | shared
}

#[cfg(target_os = "linux")]
mod acl {
    use std::fs::File;
    use std::io;

    use rustix::fs::{XattrFlags, fgetxattr, fremovexattr, fsetxattr};
    use rustix::io::Errno;

    const POSIX: &str = "system.posix_acl_access";
    const NFS4: &str = "system.nfs4_acl";
    /// The kernel's limit for an extended attribute.
    const MAX_BYTES: usize = 64 << 10;

    /// The name of an extended attribute, and its value.
    pub type Acl = (&'static str, Vec<u8>);

    pub fn read(file: &File) -> io::Result<Option<Acl>> {
        let mut value = vec![0; MAX_BYTES];
        for name in [POSIX, NFS4] {
            if let Some(length) = if_present(fgetxattr(file, name, &mut value[..]))? {
                return Ok(Some((name, value[..length].into())));
            }
        }
        Ok(None)
    }

    pub fn write(file: &File, (name, value): &Acl) -> io::Result<()> {
        Ok(fsetxattr(file, *name, value, XattrFlags::empty())?)
    }

    /// Removes what a new file took from its folder's default ACL.
    pub fn remove_inherited(file: &File) -> io::Result<()> {
        if_present(fremovexattr(file, POSIX)).map(drop)
    }

    fn if_present<T>(result: Result<T, Errno>) -> io::Result<Option<T>> {
        match result {
            Err(Errno::NODATA | Errno::NOTSUP) => Ok(None),
            other => Ok(Some(other?)),
        }
    }
}

/// Other systems do not keep ACLs in extended attributes.
#[cfg(not(target_os = "linux"))]
mod acl {
    use std::convert::Infallible;
    use std::fs::File;
    use std::io;

    pub fn read(_: &File) -> io::Result<Option<Infallible>> {
        Ok(None)
    }

    pub fn write(_: &File, list: &Infallible) -> io::Result<()> {
        match *list {}
    }

    pub fn remove_inherited(_: &File) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn another_group_gains_nothing_and_neither_does_the_old_one() {
    assert_eq!([0o664, 0o640, 0o604, 0o666].map(for_another_group), [0o644, 0o600, 0o600, 0o666]);
}
