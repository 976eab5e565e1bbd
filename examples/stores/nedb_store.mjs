// The ordinary commands of NeDB, each on a newly loaded database.

import Datastore from "@seald-io/nedb";

async function opened() {
  const db = new Datastore({ filename: "db" });
  await db.loadDatabaseAsync();
  return db;
}

export async function read() {
  const rows = await (await opened()).findAsync({});
  return rows.map((row) => row._id).sort();
}

/** @param {{ n: string }} values */
export async function insert({ n }) {
  await (await opened()).insertAsync({ _id: `item${n}` });
}

/** @param {{ item: string }} values */
export async function remove({ item }) {
  await (await opened()).removeAsync({ _id: `item${item}` }, {});
}

export async function compact() {
  await (await opened()).compactDatafileAsync();
}
