"""Times Pharos beside its peers on generated inputs, and checks that their answers agree.

Each module of bench/jobs declares jobs, and is found by its place alone:

    @generated("casts", version=1)
    def casts(folder: Path) -> None: ...  # writes the files; casts() is then their folder

    @job(casts)
    def mean_of_casts(report: Report) -> None:
        report.race(
            "mean over 1,000 casts",
            command(casts(), "SELECT avg(t) FROM read_netcdf('*.nc')"),
            peers={"h5py pool": timed(lambda: np.mean(pool_map(mean_of, files)))},
            goal=2,
        )

A contender is a function that measures itself when called, so a peer that is not run costs nothing.
"""
