SELECT month(time) AS month, round(avg(sst), 2) AS mean_sst, min(sst), max(sst)
FROM read_netcdf('sst/*.nc')
WHERE lat BETWEEN 30 AND 40
GROUP BY month
ORDER BY month
