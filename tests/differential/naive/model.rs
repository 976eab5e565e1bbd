//! The persistence models.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Model {
    Kill,
    Ext4Journal,
    Ext4,
    Xfs,
    Btrfs,
    Posix,
}

impl Model {
    pub const ALL: [Model; 6] = [
        Model::Kill,
        Model::Ext4Journal,
        Model::Ext4,
        Model::Xfs,
        Model::Btrfs,
        Model::Posix,
    ];

    /// Its name in `--fs`.
    pub fn name(self) -> &'static str {
        match self {
            Model::Kill => "kill",
            Model::Ext4Journal => "ext4-journal",
            Model::Ext4 => "ext4",
            Model::Xfs => "xfs",
            Model::Btrfs => "btrfs",
            Model::Posix => "posix",
        }
    }
}
