//! A tree stored so that it survives any way of copying files.
//!
//! Artifact uploads, zip files and version control drop dotfiles, modes, times, links and empty folders. Here all
//! of those are data in a listing, and each distinct content is a plain file that is named by its digest.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Body, Entry, Image, Ino};
use crate::real_files::{failed, read_sparsely, write_sparsely};
use crate::{Content, Digest};

/// A tree in which each file holds the name of its content.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Listing(Image);

/// Writes contents. One that it has written before, into any folder, is hard-linked.
#[derive(Default)]
pub(crate) struct Packer(HashMap<Digest, PathBuf>);

impl Packer {
    /// Writes the contents of `image` into the folder `contents`.
    pub fn pack(&mut self, image: &Image, contents: &Path) -> io::Result<Listing> {
        fs::create_dir_all(contents).map_err(failed("create", contents))?;
        let listing = image.with_contents(|content| {
            let name = format!("{:032x}", content.digest().0);
            let path = contents.join(&name);
            match self.0.insert(content.digest(), path.clone()) {
                Some(earlier) if earlier == path => Ok(()),
                Some(earlier) => fs::hard_link(earlier, &path),
                None => File::create(&path).and_then(|file| write_sparsely(&file, content)),
            }
            .map_err(failed("write", &path))?;
            Ok(Content::from(name.as_bytes()))
        })?;
        Ok(Listing(listing))
    }
}

impl Listing {
    /// The tree, with its contents read from the folder `contents`.
    pub fn unpack(&self, contents: &Path) -> io::Result<Image> {
        self.0.with_contents(|name| {
            let digest = u128::from_str_radix(&String::from_utf8_lossy(name), 16)
                .map_err(|_| io::Error::other("a saved file has no digest"))?;
            let path = contents.join(format!("{digest:032x}"));
            let content = File::open(&path).and_then(|file| read_sparsely(&file));
            let checked = content.and_then(|content| match content.digest() == Digest(digest) {
                true => Ok(content),
                false => Err(io::Error::other("it has changed since it was saved")),
            });
            checked.map_err(failed("read", &path))
        })
    }
}

impl Image {
    /// The inodes that have a path, with each file's content replaced.
    fn with_contents(
        &self,
        mut replace: impl FnMut(&Content) -> io::Result<Content>,
    ) -> io::Result<Self> {
        let mut image = Self::default();
        image.put(Ino::ROOT, self[Ino::ROOT].detached(Body::Dir));
        for (path, ino) in self.walk() {
            if image.node(ino).is_none() {
                let body = match &self[ino].body {
                    Body::File(content) => Body::File(replace(content)?),
                    other => other.clone(),
                };
                image.put(ino, self[ino].detached(body));
            }
            let parent = path.parent().and_then(|parent| image.exactly(parent));
            let name = path.file_name().expect("a walk leaves out the root");
            image.bind(
                &Entry::new(parent.expect("parents come first"), name),
                Some(ino),
            );
        }
        Ok(image)
    }
}
