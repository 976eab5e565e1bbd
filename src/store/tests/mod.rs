mod files;
mod leases;
mod real;
mod waiting;
