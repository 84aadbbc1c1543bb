create table lines (
  account text primary key,
  status text not null check (status in ('up', 'stale')),
  quietest_channel integer not null
);

create table routers (
  account text primary key references lines,
  online boolean not null,
  channel integer not null,
  restarts integer not null default 0
);
