create table permits (plate text primary key, zone text not null);
insert into permits values ('LM68 WDA', 'south'), ('RB21 HNC', 'north');
