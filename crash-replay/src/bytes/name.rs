//! File names, which may hold any bytes.

use std::borrow::Borrow;
use std::ffi::OsStr;
use std::ops::Deref;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// One component of a path, or the target of a symbolic link. Dereferences to [`OsStr`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(Arc<OsStr>);

impl Name {
    /// Any bytes are accepted here; an [`Image`](crate::Image) refuses those that cannot name a file.
    pub fn new(name: impl AsRef<OsStr>) -> Self {
        Self(name.as_ref().into())
    }
}

impl Deref for Name {
    type Target = OsStr;
    fn deref(&self) -> &OsStr {
        &self.0
    }
}

impl Borrow<OsStr> for Name {
    fn borrow(&self) -> &OsStr {
        self
    }
}

impl Serialize for Name {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        super::encode(self.as_bytes(), serializer)
    }
}

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = super::decode(deserializer)?;
        Ok(Self::new(OsStr::from_bytes(&bytes)))
    }
}
