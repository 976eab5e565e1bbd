//! A layout's scenarios on real file systems, judged in copies of a loop device's image.

use crash_replay::Verdict;
use crashgate_gate::report::Project;
use crashgate_gate::{
    Answer, Backend, Case, Env, Family, Files, Host, KernelRun, Layout, Matrix, Model, Mount,
    Result, Row, Scenario, Workload, files,
};
use crashgate_vfs::Open;
use serde::{Deserialize, Serialize};

/// Appends bytes to one file, and never syncs.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct NeverSyncs;

impl Layout for NeverSyncs {
    const BACKEND: Backend = Backend::Simulated;

    type Op = u8;
    type Store = Env;
    type View = ();
    type Model = Vec<u8>;

    fn is_data(_: &str) -> bool {
        true
    }

    fn open(&self, env: &Env) -> Env {
        env.clone()
    }

    fn apply(&self, env: &mut Env, byte: &u8) -> Result<Answer> {
        let log = env.vfs().open(&env.root().join("log"), Open::Append)?;
        env.vfs().append(&log, &[*byte])?;
        Ok(None)
    }

    fn observe(&self, _: &mut Env) -> Result<()> {
        Ok(())
    }

    fn probe(&self) -> u8 {
        b'p'
    }

    fn load(&self, disk: &Mount) -> Result<Vec<u8>, String> {
        Ok(disk.files(Self::is_data)?.remove("log").unwrap_or_default())
    }

    fn step(&self, model: &mut Vec<u8>, byte: &u8) -> Answer {
        model.push(*byte);
        None
    }

    fn landed(&self, before: &Vec<u8>, _: Option<&u8>, disk: &Mount) -> Result<Vec<u8>, String> {
        let found = self.load(disk)?;
        if !found.starts_with(before) {
            return Err("an acknowledged byte is lost".into());
        }
        Ok(found)
    }

    fn accepts(&self, _: &Vec<u8>, (): &()) -> Result<(), String> {
        Ok(())
    }

    fn is_canonical(&self, _: &Vec<u8>, _: &Mount) -> Result<(), String> {
        Ok(())
    }
}

impl Workload for NeverSyncs {
    const NAME: &str = "never-syncs";
    const FAMILIES: &[Family] = &[];

    fn scenarios() -> Vec<Scenario<Self>> {
        let case = Case::new(NeverSyncs, files([("log", "a")]), vec![b'b']);
        vec![Scenario::new("append", case)]
    }

    fn arbitrary_start(
        _: &str,
        _: &mut arbitrary::Unstructured<'_>,
    ) -> arbitrary::Result<(Self, Files)> {
        Ok((NeverSyncs, Files::new()))
    }

    fn arbitrary_op(
        &self,
        _: &[&u8],
        u: &mut arbitrary::Unstructured<'_>,
    ) -> arbitrary::Result<u8> {
        u.arbitrary()
    }
}

#[test]
#[ignore = "needs root and loop devices"]
fn a_store_that_never_syncs_fails_a_real_cut() {
    let matrix = Matrix::new(Project::default).with(Row::<NeverSyncs>::default());
    let run = KernelRun {
        file_systems: vec![Model::Ext4],
        cuts: 72,
        seed: 1,
    };
    let (evidence, outside) = matrix.kernel(&run, &Host::default(), |_| {});
    assert_eq!((evidence.verdict, outside.len()), (Verdict::Fail, 0));
    assert!(
        evidence
            .to_string()
            .contains("an acknowledged byte is lost"),
        "{evidence}"
    );
}
