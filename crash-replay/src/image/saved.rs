//! The serialized form of an image: a list of inodes, each with its names.

use serde::{Deserialize, Serialize};

use super::{Image, Ino, Kind, Node};

#[derive(Serialize, Deserialize)]
pub(super) struct Saved(Vec<(Ino, Node)>);

impl From<Image> for Saved {
    fn from(image: Image) -> Self {
        Self(
            image
                .nodes
                .iter()
                .map(|(ino, node)| (*ino, node.clone()))
                .collect(),
        )
    }
}

impl TryFrom<Saved> for Image {
    type Error = String;

    fn try_from(Saved(nodes): Saved) -> Result<Self, String> {
        let mut image = Self::default();
        for (ino, node) in &nodes {
            image.put(*ino, node.detached(node.body.clone()));
        }
        image
            .directory(Ino::ROOT)
            .map_err(|_| "the root is not a directory")?;
        for (ino, node) in &nodes {
            for entry in &node.names {
                let refusal = |cause: &str| {
                    format!(
                        "inode {} cannot be named {:?}: {cause}",
                        ino.0, &*entry.name
                    )
                };
                image
                    .check_vacant(entry)
                    .map_err(|cause| refusal(&cause.to_string()))?;
                let named = *ino == Ino::ROOT || !image[*ino].names.is_empty();
                if image[*ino].kind() == Kind::Dir && (named || image.is_within(entry.dir, *ino)) {
                    return Err(refusal("a directory has one name, outside itself"));
                }
                image.bind(entry, Some(*ino));
            }
        }
        Ok(image)
    }
}
