//! An async store needs no more than its own `block_on`.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crashgate_gate::{Env, Gate, Result, Subject};
use tokio::fs::{self, File};
use tokio::io::AsyncWriteExt;
use tokio::runtime::{Builder, Runtime};

async fn save(dir: &Path, value: &[u8]) -> io::Result<()> {
    let mut new = File::create(dir.join("new")).await?;
    new.write_all(value).await?;
    // Tokio writes in the background, and only a flush returns that write's error.
    new.flush().await?;
    new.sync_all().await?;
    fs::rename(dir.join("new"), dir.join("value")).await?;
    File::open(dir).await?.sync_all().await
}

async fn load(dir: &Path) -> io::Result<Vec<u8>> {
    match fs::read(dir.join("value")).await {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        read => read,
    }
}

struct Setting;

impl Subject for Setting {
    type Op = Vec<u8>;
    type Store = (Runtime, PathBuf);
    type Model = Vec<u8>;

    fn open(env: &Env) -> Result<Self::Store> {
        Ok((Builder::new_current_thread().build()?, env.path().into()))
    }

    fn apply((runtime, dir): &mut Self::Store, value: &Vec<u8>) -> Result<()> {
        Ok(runtime.block_on(save(dir, value))?)
    }

    fn step(model: &mut Vec<u8>, value: &Vec<u8>) {
        model.clone_from(value);
    }

    fn observe((runtime, dir): &mut Self::Store) -> Result<Vec<u8>> {
        Ok(runtime.block_on(load(dir))?)
    }
}

#[test]
fn an_async_store_loses_nothing() {
    Gate::<Setting>::new().scale(0.3).run().assert_pass();
}
