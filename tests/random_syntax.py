"""Random statements that spell each clause in its rarer ways, over a grid of time, lat, lon and v.

The shortcuts read syntax trees, where a name, a number or a star can mean something else than it
seems. Many statements do not bind; those must then fail over a table too.
"""

import re

SETTLED = "/* settled */"  # follows an order that leaves no ties

# Each <name> is replaced by one of its choices, and {source} by the grid.
GRAMMAR = {
    "column": "time; lat; lon; v; v; t.lat; t.v; LAT",
    "axis": "time; lat; lon; t.lat",
    "alias": "a; b; lat; lon; v; time; t",
    "number": "lat; lon; v; v; -v; v % 50; lat + lon; floor(v / 900); floor(lat / 7); day(time); a",
    "value": "<column>; <column>; <number>; <number>; 1; NULL; 'x'; t IS NULL",
    "item": (
        "<column>; <value>; <value> AS <alias>; <number> AS <alias>; <star>; #2; "
        "unnest([1, 2]) AS <alias>; (SELECT max(lat) FROM {source}) AS <alias>"
    ),
    "star": (
        "*; *; t.*; * EXCLUDE (lat); * EXCLUDE (time, v); * REPLACE (-lat AS lat); "
        "* REPLACE (v AS lon); * RENAME (lat AS lon, lon AS lat); * RENAME (v AS a); "
        "COLUMNS('^l'); -COLUMNS('^l'); COLUMNS(['v', 'lat']); * LIKE 'l%'; unnest(t)"
    ),
    "items": "*; *; <star>; <item>; <item>, <item>; <item>, <item>, <item>; time, lat, lon, v",
    "test": (
        "lat < 9; lat = 20; lon BETWEEN 5 AND 9; v < 700; v IS NULL; time = '2020-01-02'; "
        "<number> > 80; a < 30; COLUMNS('^l') < 20; #1 < 12; lat IN (3, 4); true; "
        "lat = (SELECT max(lat) FROM {source}); lon IN (SELECT lat FROM {source} WHERE lat < 3); "
        "v = (SELECT max(v) FROM {source} u WHERE u.lat = t.lat); "
        "lat = (SELECT lat FROM {source} ORDER BY 1 <way> LIMIT 1); <test> AND <test>"
    ),
    "where": "; ; WHERE <test>",
    "key": "<column>; <column>; <number>; <alias>; 1; 2; 3; #1; #2; (2); COLUMNS('^l'); t; 1 + 0",
    "way": "; ; ; DESC; DESC NULLS LAST; NULLS FIRST",
    "order": (
        "ORDER BY <key> <way>; ORDER BY <key> <way>, <key> <way>; ORDER BY ALL <way>; "
        "ORDER BY <key> <way>, <key>, <key>; ORDER BY time, lat DESC, lon; ORDER BY 3, 1 DESC, 2; "
        "ORDER BY *; ORDER BY v <way>; ORDER BY lat <way>, lon"
    ),
    "limit": (
        "LIMIT 5; LIMIT 5; LIMIT 3 OFFSET 200; LIMIT 0; OFFSET 9; LIMIT 1%; LIMIT (SELECT 4); "
        "LIMIT 2 + 1; LIMIT ALL; FETCH FIRST 2 ROWS ONLY"
    ),
    "total": "ORDER BY ALL <way>; ORDER BY *; ORDER BY <key> <way>, t.time, t.lat <way>, t.lon, 1",
    "ending": f"; <order>; <total> {SETTLED}; <total> <limit> {SETTLED}",
    "distinct": "; ; ; ; ; DISTINCT",
    "function": "min; max; sum; avg; count; median; count; max",
    "aggregate": (
        "count(*); <function>(v); <function>(v); <function>(<number>); count(DISTINCT <column>); "
        "<function>(v) FILTER (<test>); <function>(COLUMNS('^[lv]')); count(t); count(t.*); "
        "arg_max(lon, v); first(-v ORDER BY v <way>); max(v ORDER BY lat); max(v, 2); "
        "max(v) - lat; sum(count(*)) OVER (); quantile_disc(v, 0.3 ORDER BY v <way>); "
        "(SELECT max(t.v)); grouping(lat)"
    ),
    "result": "<aggregate>; <aggregate>; <aggregate> AS <alias>; <aggregate>, <aggregate>",
    "group": "<axis>; <axis>; <number>; <number> AS <alias>; <axis> AS <alias>; COLUMNS('^l'); 7",
    "grouping": (
        "ALL; ALL; ALL; 1; 1, 2; <key>; lat; lat, lon; <alias>; ROLLUP (1); CUBE (lat, time); "
        "GROUPING SETS ((lat), ()); GROUPING SETS ((1), (1)); (); (lat, lon); *"
    ),
    "having": "; ; ; HAVING <aggregate> > 400; HAVING <test>; QUALIFY rank() OVER (<order>) < 3",
    "partition": "lat, lon; lat, lon; time; lat; <key>; time, lat",
    "frame": (
        "; ; ROWS 1 PRECEDING; ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING EXCLUDE CURRENT ROW; "
        "ROWS BETWEEN 2 PRECEDING AND 1 PRECEDING; RANGE INTERVAL 1 DAY PRECEDING; "
        "GROUPS 1 PRECEDING; ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING"
    ),
    "window": (
        "<function>(<number>) OVER (PARTITION BY <partition>); <function>(v) OVER (); "
        "<function>(v) OVER (PARTITION BY lat, lon ORDER BY time <way> <frame>); "
        "count(DISTINCT v) OVER (PARTITION BY <partition>); "
        "sum(v) FILTER (<test>) OVER (PARTITION BY <partition>); "
        "lag(<number><lag>) OVER (PARTITION BY lat, lon ORDER BY time <way>); "
        "lead(v<lag>) OVER (PARTITION BY time, lat ORDER BY lon <way>); <rank>; <rank>"
    ),
    "lag": "; ; , 2; , -1; , 0; , 1, 7; , 1, lat;  IGNORE NULLS;  ORDER BY v",
    "rank": "<ranking>() OVER (PARTITION BY <partition> ORDER BY <key> <way>, v, time, lat, lon)",
    "ranking": "row_number; rank; dense_rank",
    "other": (
        "{source}; (SELECT lat, lon, max(v) AS m FROM {source} GROUP BY ALL); "
        "(SELECT lat AS lon, lon AS lat, time, v AS m FROM {source}); "
        "(SELECT * REPLACE (time + INTERVAL 1 DAY AS time) FROM {source}); "
        "(SELECT 3 AS lat, 4 AS lon, 5 AS m UNION ALL VALUES (3, 4, 6), (9, NULL, 7))"
    ),
    "join": "JOIN; JOIN; LEFT JOIN; RIGHT JOIN; FULL JOIN; SEMI JOIN; ANTI JOIN",
    "on": (
        "USING (time, lat, lon); USING (lat, lon); ON t.lat = u.lat AND t.lon = u.lon; "
        "ON (t.time, t.lat, t.lon) = (u.time, u.lat, u.lon); "
        "ON t.lat = u.lon AND t.lon = u.lat AND t.time = u.time"
    ),
    "from": (
        "{source} t; {source} t; {source} t; {source} t; {source} t(lon, lat); (FROM {source}) t; "
        "(<rows>) t; (SELECT <star> FROM {source} t <ending>) t"
    ),
    "rows": (
        "SELECT <distinct> <items> FROM <from> <where> <ending>; "
        "SELECT <items> FROM <from> <ending>; "
        "SELECT DISTINCT ON (<partition>) <items> FROM <from> <where> <total>"
    ),
    "groups": (
        "SELECT <distinct> <group>, <result> FROM <from> <where> GROUP BY <grouping> <having> "
        "<ending>; SELECT <group>, <group>, <result> FROM <from> GROUP BY <grouping> <ending>; "
        "SELECT <result>, <group> FROM <from> <where> GROUP BY ALL <ending>; "
        "SELECT <result> FROM <from> <where> <having> <ending>"
    ),
    "windows": (
        "SELECT <distinct> <items>, <window> AS <alias> FROM <from> <where> <ending>; "
        "SELECT <items> FROM <from> <where> QUALIFY <rank> <= 2 <ending>; "
        "SELECT <items>, <rank> AS <alias> FROM <from> <where> QUALIFY <alias> = 1 <ending>; "
        "FROM (SELECT <items>, <rank> AS a FROM <from> <where>) t WHERE a < 3 <ending>; "
        "SELECT lat, max(a) FROM (SELECT *, <window> AS a FROM <from>) t <where> GROUP BY 1"
    ),
    "joins": (
        "SELECT <items> FROM <from> <join> <other> u <on> <where> ORDER BY ALL <limit>; "
        "SELECT t.lat, sum(t.v), max(u.lon) FROM <from> <join> <other> u <on> GROUP BY 1; "
        "SELECT count(*), sum(t.v) FROM <from> NATURAL <join> <other> u <where>"
    ),
    "statement": (
        "<rows>; <rows>; <groups>; <groups>; <windows>; <joins>; "
        "(<rows>) UNION ALL BY NAME (<rows>) <ending>; (<rows>) EXCEPT (<rows>) <ending>; "
        "WITH c AS (<rows>) SELECT <result> FROM c t <where>; "
        "WITH c(lon, a) AS (<groups>) SELECT <items> FROM c t <where> <ending>; "
        "SELECT <result> FROM (<windows>) t"
    ),
}


def statement(random, rule="statement"):
    text = random.choice(GRAMMAR[rule].split("; "))
    return re.sub(r"<(\w+)>", lambda match: statement(random, match[1]), text)
